//! [`ModuleTree`], which parses a crate's source files and resolves the paths in them to the files that they import.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, Macro, MetaList, UseTree, Visibility};

/// The segments of a Rust path. A module's own path is relative to the crate root, whose path is empty.
type Segments = Vec<String>;

pub struct ModuleTree {
    source_directory: PathBuf,
    modules: BTreeMap<Segments, Module>,
    /// The top-level modules, in the order in which `lib.rs` declares them.
    pub layers: Vec<String>,
}

#[derive(Default)]
struct Module {
    /// Relative to the source directory. An inline module has its parent's file.
    file: String,
    /// The path behind each name that a `use` declaration binds.
    aliases: BTreeMap<String, Segments>,
    referenced_paths: Vec<Segments>,
}

/// One path in a source file.
pub struct Import<'a> {
    pub file: &'a str,
    pub module: &'a [String],
    pub path: String,
    /// The modules that resolution passed through. The last one defines the item.
    pub visited_modules: Vec<Segments>,
}

impl ModuleTree {
    /// Parses `lib.rs` in `source_directory` and every module that it declares, regardless of `cfg` attributes.
    pub fn parse(source_directory: &Path) -> Self {
        let mut tree =
            ModuleTree { source_directory: source_directory.into(), modules: BTreeMap::new(), layers: Vec::new() };
        tree.parse_file(Segments::new(), "lib.rs".into());
        tree
    }

    pub fn get_file(&self, module: &[String]) -> &str {
        &self.modules[module].file
    }

    pub fn list_imports(&self) -> Vec<Import<'_>> {
        let mut imports = Vec::new();
        for (module, Module { file, referenced_paths, .. }) in &self.modules {
            for path in referenced_paths {
                let mut visited_modules = Vec::new();
                self.resolve_path(module, path, &mut visited_modules);
                imports.push(Import { file, module, path: path.join("::"), visited_modules });
            }
        }
        imports
    }

    /// Follows `path` from the module `scope`, through re-exports. An item of another crate resolves to the last
    /// module that names it.
    fn resolve_path(&self, scope: &[String], path: &[String], visited_modules: &mut Vec<Segments>) {
        visited_modules.push(scope.to_vec());
        let Some((name, rest)) = path.split_first() else { return };
        let child = append_segment(scope, name);
        let is_child = self.modules.contains_key(&child);
        match (name.as_str(), self.modules[scope].aliases.get(name)) {
            ("crate", _) => self.resolve_path(&[], rest, visited_modules),
            ("self", _) => self.resolve_path(scope, rest, visited_modules),
            ("super", _) => self.resolve_path(&scope[..scope.len() - 1], rest, visited_modules),
            // A re-exported function can have the name of a child module. It can only be the last segment.
            (_, Some(alias)) if rest.is_empty() || !is_child => {
                self.resolve_path(scope, &[alias, rest].concat(), visited_modules);
            }
            _ if is_child => self.resolve_path(&child, rest, visited_modules),
            _ => {}
        }
    }

    fn parse_file(&mut self, module: Segments, file: String) {
        let source = std::fs::read_to_string(self.source_directory.join(&file)).unwrap();
        let syntax = syn::parse_file(&source).unwrap_or_else(|error| panic!("cannot parse {file}: {error}"));
        self.parse_items(module, file, &syntax.items);
    }

    fn parse_items(&mut self, module_path: Segments, file: String, items: &[syn::Item]) {
        let mut collector = PathCollector { tree: self, module_path, module: Module { file, ..Module::default() } };
        for item in items {
            collector.visit_item(item);
        }
        let PathCollector { module_path, module, .. } = collector;
        self.modules.insert(module_path, module);
    }
}

fn append_segment(path: &[String], segment: impl ToString) -> Segments {
    [path, &[segment.to_string()]].concat()
}

/// Records the paths in one module, and adds its child modules to `tree`.
struct PathCollector<'a> {
    tree: &'a mut ModuleTree,
    module_path: Segments,
    module: Module,
}

impl PathCollector<'_> {
    fn collect_use_tree(&mut self, prefix: &[String], use_tree: &UseTree, is_reexport: bool) {
        match use_tree {
            UseTree::Path(path) => self.collect_use_tree(&append_segment(prefix, &path.ident), &path.tree, is_reexport),
            UseTree::Group(group) => {
                for item in &group.items {
                    self.collect_use_tree(prefix, item, is_reexport);
                }
            }
            UseTree::Name(name) if name.ident == "self" => self.add_alias(&prefix[prefix.len() - 1], prefix.to_vec()),
            UseTree::Name(name) => self.add_alias(&name.ident, append_segment(prefix, &name.ident)),
            UseTree::Rename(rename) => self.add_alias(&rename.rename, append_segment(prefix, &rename.ident)),
            UseTree::Glob(_) => {
                assert!(!is_reexport, "{}: a glob re-export cannot be resolved; list the names", self.module.file);
                self.module.referenced_paths.push(prefix.to_vec());
            }
        }
    }

    fn add_alias(&mut self, name: impl ToString, path: Segments) {
        let name = name.to_string();
        // An alias such as `use anyhow::anyhow` would resolve to itself without end.
        if path[0] != name {
            self.module.aliases.insert(name, path.clone());
        }
        self.module.referenced_paths.push(path);
    }

    /// Records the paths in the arguments of a macro or an attribute, which `syn` does not parse.
    fn collect_token_paths(&mut self, tokens: &str) {
        static PATH_PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+(\s*::\s*\w+)+").unwrap());
        for path in PATH_PATTERN.find_iter(tokens) {
            self.module.referenced_paths.push(path.as_str().split("::").map(|name| name.trim().into()).collect());
        }
    }
}

impl Visit<'_> for PathCollector<'_> {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let child = append_segment(&self.module_path, &item.ident);
        if self.module_path.is_empty() {
            self.tree.layers.push(item.ident.to_string());
        }
        if let Some((_, items)) = &item.content {
            return self.tree.parse_items(child, self.module.file.clone(), items);
        }
        let stem = child.join("/");
        let is_directory = self.tree.source_directory.join(&stem).join("mod.rs").exists();
        self.tree.parse_file(child, if is_directory { format!("{stem}/mod.rs") } else { format!("{stem}.rs") });
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.collect_use_tree(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single segment is a local name, or an alias whose `use` declaration is already recorded.
        if path.segments.len() > 1 {
            self.module.referenced_paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &Macro) {
        self.collect_token_paths(&invocation.tokens.to_string());
        visit::visit_macro(self, invocation);
    }

    fn visit_meta_list(&mut self, attribute: &MetaList) {
        self.collect_token_paths(&attribute.tokens.to_string());
    }
}
