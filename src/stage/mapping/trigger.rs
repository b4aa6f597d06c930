//! A [`Trigger`] lists the work that the mapping stage does for a message on one source topic.

use hashbrown::{HashMap, HashSet};

use crate::script::ExpressionSpec;

#[derive(Clone, Default)]
pub struct Trigger {
    /// The indexes of the variables that the message sets. There is at least one.
    pub variables: Vec<usize>,
    /// The indexes of the fields to evaluate afterwards.
    pub fields: Vec<usize>,
}

/// Returns the trigger of each of the dotted `source_topics`, under both its dotted and its slash-separated form.
/// A field whose expression reads no variable is evaluated for every topic.
pub fn build_triggers(source_topics: &[&str], expressions: &[ExpressionSpec]) -> HashMap<String, Trigger> {
    let mut triggers = HashMap::<&str, Trigger>::new();
    for (variable, topic) in source_topics.iter().enumerate() {
        triggers.entry(topic).or_default().variables.push(variable);
    }
    for (field, expression) in expressions.iter().enumerate() {
        let topics: HashSet<&str> = match &expression.variable_indexes[..] {
            [] => source_topics.iter().copied().collect(),
            variables => variables.iter().map(|&variable| source_topics[variable]).collect(),
        };
        for topic in topics {
            triggers.entry(topic).or_default().fields.push(field);
        }
    }
    (triggers.into_iter())
        .flat_map(|(topic, trigger)| [(topic.replace('.', "/"), trigger.clone()), (topic.to_owned(), trigger)])
        .collect()
}
