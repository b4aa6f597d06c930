//! [`ModelRegistry`] flattens each of the `datamodels` to a list of fields, which contracts and processors use.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::json_reader::{list_members, read_string, validate_keys};
use super::payload_shapes::PayloadShapeRegistry;
use crate::codec::umh::is_segment;
use crate::config::umh_sections::DataModel;
use crate::config_types::{Diagnostics, format_unknown_name};
use crate::stage::mapping::{PayloadShape, Schema};

const MAX_NESTING_DEPTH: usize = 10;
const MAX_FIELDS: usize = 10_000;

/// One version of a data model, with the fields of its groups and sub-models in a single list.
#[derive(Default)]
pub struct FlattenedModel {
    /// The id in the form `name:version`.
    pub id: String,
    description: Option<String>,
    pub fields: Vec<ModelField>,
    /// Maps the path of each field to its index in `fields`.
    field_indexes: HashMap<String, usize>,
    /// The number of levels of sub-models.
    nesting_depth: usize,
}

#[derive(Clone)]
pub struct ModelField {
    /// The dot-separated path from the root of the model.
    pub path: String,
    /// The payload shape, with the field's constraints merged into its schema.
    pub shape: PayloadShape,
    declaration: Rc<FieldDeclaration>,
    /// The id of the innermost sub-model that declares the field.
    sub_model: Option<Rc<str>>,
}

/// The shape name and constraints of a field as written in the config, for the summary.
struct FieldDeclaration {
    shape_name: String,
    constraints: Json,
}

impl FlattenedModel {
    /// Returns the field at `path`, or reports an error if there is none.
    pub fn get_field(&self, path: &str, diagnostics: &Diagnostics) -> Option<&ModelField> {
        let Some(&index) = self.field_indexes.get(path) else {
            let paths: Vec<_> = self.fields.iter().map(|field| field.path.as_str()).collect();
            let reason = format_unknown_name("field", path, &paths);
            return diagnostics.reject(format!("in the model {}, {reason}", self.id));
        };
        Some(&self.fields[index])
    }

    fn build_summary(&self) -> Json {
        let summarize_field = |field: &ModelField| {
            json!({
                "path": field.path,
                "shape": field.declaration.shape_name,
                "type": field.shape.schema.infer_single_type(),
                "model": field.sub_model.as_deref(),
                "constraints": field.declaration.constraints,
            })
        };
        let (name, version) = self.id.rsplit_once(':').unwrap_or_default();
        let fields: Vec<_> = self.fields.iter().map(summarize_field).collect();
        json!({"name": name, "version": version, "description": self.description, "fields": fields})
    }
}

/// One version of a data model as written in the config.
#[derive(Clone)]
struct ModelDeclaration<'a> {
    model: &'a DataModel,
    structure: &'a Json,
    /// The collector at the `structure` key.
    diagnostics: Diagnostics,
}

/// The data models by id.
pub struct ModelRegistry<'a> {
    shapes: &'a PayloadShapeRegistry,
    /// The model ids in config order.
    ids: Vec<String>,
    declared: HashMap<String, ModelDeclaration<'a>>,
    /// The cached results of flattening. The value for an invalid model is `None`.
    flattened: HashMap<String, Option<Rc<FlattenedModel>>>,
    /// The ids of the models being flattened, outermost first, for cycle detection.
    resolution_stack: Vec<String>,
}

impl<'a> ModelRegistry<'a> {
    /// Flattens all `models` and reports their errors.
    pub fn new(models: &'a [DataModel], shapes: &'a PayloadShapeRegistry, diagnostics: &Diagnostics) -> Self {
        let mut registry = ModelRegistry {
            shapes,
            ids: Vec::new(),
            declared: HashMap::new(),
            flattened: HashMap::new(),
            resolution_stack: Vec::new(),
        };
        for (index, model) in models.iter().enumerate() {
            for (version, structure, diagnostics) in list_versions(model, &diagnostics.at_key(index)) {
                let id = format!("{}:{version}", model.name);
                let declaration = ModelDeclaration { model, structure, diagnostics: diagnostics.at_key("structure") };
                match registry.declared.insert(id.clone(), declaration) {
                    Some(_) => diagnostics.report_error(format!("the model {id} is declared twice")),
                    None => registry.ids.push(id),
                }
            }
        }
        for id in registry.ids.clone() {
            registry.resolve_model(&id, diagnostics);
        }
        registry
    }

    pub fn build_summary(&self) -> Json {
        self.ids.iter().filter_map(|id| Some(self.flattened.get(id)?.as_ref()?.build_summary())).collect()
    }

    /// Returns the model `id`, and flattens it on first use. `diagnostics` is the collector at the reference to it.
    pub fn resolve_model(&mut self, id: &str, diagnostics: &Diagnostics) -> Option<Rc<FlattenedModel>> {
        if let Some(start) = self.resolution_stack.iter().position(|outer_id| outer_id == id) {
            let cycle = self.resolution_stack[start..].join(" -> ");
            return diagnostics.reject(format!("circular model reference: {cycle} -> {id}"));
        }
        let cached = self.flattened.get(id);
        let cached_depth = cached.and_then(Option::as_ref).map_or(0, |model| model.nesting_depth);
        if self.resolution_stack.len() + cached_depth > MAX_NESTING_DEPTH {
            return diagnostics.reject(format!("sub-models are nested more than {MAX_NESTING_DEPTH} deep"));
        }
        if let Some(model) = cached {
            return model.clone();
        }
        let Some(declaration) = self.declared.get(id).cloned() else {
            let ids: Vec<_> = self.ids.iter().map(String::as_str).collect();
            return diagnostics.reject(format_unknown_name("model", id, &ids));
        };
        self.resolution_stack.push(id.into());
        let model = self.flatten_model(id, &declaration).map(Rc::new);
        self.resolution_stack.pop();
        self.flattened.insert(id.into(), model.clone());
        model
    }

    fn flatten_model(&mut self, id: &str, declaration: &ModelDeclaration) -> Option<FlattenedModel> {
        let description = declaration.model.description.clone();
        let mut model = FlattenedModel { id: id.into(), description, ..FlattenedModel::default() };
        self.add_group("", declaration.structure, &mut model, &declaration.diagnostics)?;
        model.field_indexes = model.fields.iter().map(|field| field.path.clone()).zip(0..).collect();
        Some(model)
    }

    /// Adds the members of `group` to `model`, with `prefix` before their names. Returns `None` if any is invalid.
    fn add_group(
        &mut self,
        prefix: &str,
        group: &Json,
        model: &mut FlattenedModel,
        diagnostics: &Diagnostics,
    ) -> Option<()> {
        let mut is_valid = group.is_object();
        for (name, member, diagnostics) in list_members(group, diagnostics) {
            if is_segment(name.as_bytes()) {
                is_valid &= self.add_member(format!("{prefix}{name}"), member, model, &diagnostics).is_some();
            } else {
                diagnostics.report_error("a name may contain only A-Z a-z 0-9 _ -; use an object to nest fields");
                is_valid = false;
            }
        }
        is_valid.then_some(())
    }

    /// Adds `member`, which is a field, a sub-model reference or a group, to `model` at `path`.
    fn add_member(
        &mut self,
        path: String,
        member: &Json,
        model: &mut FlattenedModel,
        diagnostics: &Diagnostics,
    ) -> Option<()> {
        // Only a string declares a shape, because a group may contain a field named `type`.
        if let Some(key) = ["type", "_payloadshape"].into_iter().find(|key| member[key].is_string()) {
            model.fields.push(self.parse_field(path, member, key, diagnostics)?);
        } else if let Some(key) = ["_model", "_refModel"].into_iter().find(|key| member.get(key).is_some()) {
            validate_keys(member, &[key], diagnostics);
            let at_reference = diagnostics.at_key(key);
            let sub_model = self.resolve_model(&parse_model_reference(&member[key], &at_reference)?, &at_reference)?;
            if model.fields.len() + sub_model.fields.len() > MAX_FIELDS {
                return diagnostics.reject(format!("with this sub-model, the model has more than {MAX_FIELDS} fields"));
            }
            let sub_model_id = Rc::<str>::from(sub_model.id.as_str());
            model.nesting_depth = model.nesting_depth.max(sub_model.nesting_depth + 1);
            model.fields.extend(sub_model.fields.iter().cloned().map(|field| ModelField {
                path: format!("{path}.{}", field.path),
                sub_model: field.sub_model.or_else(|| Some(sub_model_id.clone())),
                ..field
            }));
        } else if is_group(member) {
            self.add_group(&format!("{path}."), member, model, diagnostics)?;
        } else {
            return diagnostics
                .reject(r#"a field needs "type" or "_payloadshape", and a sub-model "_model" or "_refModel""#);
        }
        Some(())
    }

    /// Parses the declaration of the field at `path`. `field[shape_key]` is the name of its payload shape.
    fn parse_field(
        &self,
        path: String,
        field: &Json,
        shape_key: &str,
        diagnostics: &Diagnostics,
    ) -> Option<ModelField> {
        validate_keys(field, &[shape_key, "constraints", "_constraints", "_meta"], diagnostics);
        let mut constraints = json!({});
        let mut constraint_schema = Schema::default();
        for key in ["constraints", "_constraints", "_meta"] {
            let Some(object) = field.get(key) else { continue };
            for (name, value, diagnostics) in list_members(object, &diagnostics.at_key(key)) {
                let schema = diagnostics.ok_or_report(parse_constraint(name, value)).unwrap_or_default();
                constraint_schema = constraint_schema.merge_with(schema);
                constraints[name] = value.clone();
            }
        }
        if let Some(min) = constraints["min"].as_f64()
            && let Some(max) = constraints["max"].as_f64()
            && min > max
        {
            diagnostics.report_error(format!(r#""min" ({min}) is greater than "max" ({max}), so no value is valid"#));
        }
        let shape_name = field[shape_key].as_str()?;
        let shape = self.shapes.get(shape_name, &diagnostics.at_key(shape_key))?;
        let shape = PayloadShape { schema: shape.schema.merge_with(constraint_schema), ..shape };
        let declaration = Rc::new(FieldDeclaration { shape_name: shape_name.into(), constraints });
        Some(ModelField { path, shape, declaration, sub_model: None })
    }
}

/// Returns whether `member` is a non-empty object with no string values.
fn is_group(member: &Json) -> bool {
    member.as_object().is_some_and(|object| !object.is_empty() && !object.values().any(Json::is_string))
}

/// Returns the name and structure of each version of `model`, and the collector at the object that contains the structure.
fn list_versions<'a>(model: &'a DataModel, diagnostics: &Diagnostics) -> Vec<(String, &'a Json, Diagnostics)> {
    let at_version = diagnostics.at_key("version");
    let mut versions = Vec::new();
    if let Some(structure) = &model.structure {
        if let Some(version) = read_string(&model.version, &at_version) {
            versions.push((version, structure, diagnostics.clone()));
        }
    } else if model.version.is_object() {
        for (version, definition, diagnostics) in list_members(&model.version, &at_version) {
            validate_keys(definition, &["structure", "description"], &diagnostics);
            versions.push((version.into(), &definition["structure"], diagnostics));
        }
    } else {
        diagnostics.report_error(r#"needs the key "structure""#);
    }
    versions
}

/// Returns the model id that `reference` gives as a string, or as an object with `name` and `version`.
fn parse_model_reference(reference: &Json, diagnostics: &Diagnostics) -> Option<String> {
    if let Some(id) = reference.as_str() {
        return Some(id.into());
    }
    validate_keys(reference, &["name", "version"], diagnostics);
    let [name, version] = ["name", "version"].map(|key| match reference.get(key) {
        Some(value) => read_string(value, &diagnostics.at_key(key)),
        None => diagnostics.reject(format!("needs the key {key:?}")),
    });
    Some(format!("{}:{}", name?, version?))
}

/// Converts the constraint `name` with `value` to a schema.
fn parse_constraint(name: &str, value: &Json) -> Result<Schema, String> {
    Schema::parse(&match name {
        "min" | "max" if !value.is_number() => return Err("expected a number".into()),
        "allowed" if value.as_array().is_none_or(Vec::is_empty) => return Err("expected a list of values".into()),
        "min" => json!({"type": "number", "minimum": value}),
        "max" => json!({"type": "number", "maximum": value}),
        "allowed" => json!({"enum": value}),
        "unit" | "description" => json!({}),
        _ => return Err(format_unknown_name("constraint", name, &["min", "max", "allowed", "unit", "description"])),
    })
}
