//! Formats the phrases that many error messages and reports share.

/// The maximum number of valid names that an error message lists.
const MAX_LISTED_NAMES: usize = 40;
/// The Jaro-Winkler similarity above which a valid name is suggested.
const SUGGESTION_THRESHOLD: f64 = 0.8;

/// Returns the error message for a `name` that is not among the `known` names of its `kind`.
///
/// The message suggests the most similar known name, or lists the known names if none is similar.
pub fn format_unknown_name(kind: &str, name: &str, known: &[&str]) -> String {
    let lowercase_name = name.to_lowercase();
    let best_match = known
        .iter()
        .map(|candidate| (strsim::jaro_winkler(&lowercase_name, &candidate.to_lowercase()), candidate))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = match best_match {
        Some((similarity, candidate)) if similarity > SUGGESTION_THRESHOLD => format!("did you mean {candidate:?}?"),
        Some(_) if known.len() > MAX_LISTED_NAMES => format!("none of the {} known names is similar", known.len()),
        Some(_) => format!("expected one of: {}", known.join(", ")),
        None => "none is declared".into(),
    };
    format!("unknown {kind} {name:?}; {hint}")
}

/// Returns the error message for a `component` whose Cargo `feature` is disabled in this build.
pub fn format_missing_feature(component: &str, feature: &str) -> String {
    format!("this build has no {component}; rebuild with `--features {feature}`")
}

/// Returns `count` followed by the singular or plural of `noun`: "1 route", "2 routes".
pub fn format_count(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    let suffix = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_a_similar_name() {
        let reducers = ["avg", "max", "last"];
        assert_eq!(
            format_unknown_name("reducer", "averge", &reducers),
            r#"unknown reducer "averge"; did you mean "avg"?"#
        );
        assert_eq!(
            format_unknown_name("reducer", "zzz", &reducers),
            r#"unknown reducer "zzz"; expected one of: avg, max, last"#
        );
    }
}
