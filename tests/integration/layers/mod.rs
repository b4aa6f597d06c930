//! Checks the dependency structure of `src`.
//!
//! A top-level module may import only those that `lib.rs` declares before it, and files must not import each other
//! in a cycle. A module may always import the items that its ancestors define.

mod module_tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::module_tree::ModuleTree;
use crate::support::create_directory;

/// For each file, the files that it imports, each with one path that causes the import.
type ImportGraph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, String>>;

/// Returns each import of a later top-level module, as `file: path`.
fn find_layer_violations(tree: &ModuleTree) -> Vec<String> {
    let get_layer_index = |module: &[String]| tree.layers.iter().position(|layer| Some(layer) == module.first());
    let mut violations = Vec::new();
    for import in tree.list_imports() {
        let Some(layer_index) = get_layer_index(import.module) else { continue };
        if import.visited_modules.iter().any(|module| get_layer_index(module) > Some(layer_index)) {
            violations.push(format!("{}: {}", import.file, import.path));
        }
    }
    violations
}

/// Returns each import that is part of a cycle, as `file -> imported file (path)`.
fn find_cyclic_imports(tree: &ModuleTree) -> Vec<String> {
    let mut graph = ImportGraph::new();
    for import in tree.list_imports() {
        let defining_module = import.visited_modules.last().unwrap();
        let imported_file = tree.get_file(defining_module);
        if imported_file != import.file && !import.module.starts_with(defining_module) {
            graph.entry(import.file).or_default().entry(imported_file).or_insert(import.path);
        }
    }
    let mut cyclic_imports = Vec::new();
    for (file, imports) in &graph {
        for (imported_file, path) in imports {
            if is_reachable(&graph, imported_file, file) {
                cyclic_imports.push(format!("{file} -> {imported_file} ({path})"));
            }
        }
    }
    cyclic_imports
}

fn is_reachable(graph: &ImportGraph, start_file: &str, end_file: &str) -> bool {
    let mut visited_files = BTreeSet::new();
    let mut pending_files = vec![start_file];
    while let Some(file) = pending_files.pop() {
        if visited_files.insert(file)
            && let Some(imports) = graph.get(file)
        {
            pending_files.extend(imports.keys());
        }
    }
    visited_files.contains(end_file)
}

fn parse_project() -> ModuleTree {
    // Cargo runs tests in the package directory.
    let tree = ModuleTree::parse(Path::new("src"));
    assert!(tree.layers.len() > 10);
    tree
}

#[test]
fn top_level_modules_import_only_earlier_ones() {
    let violations = find_layer_violations(&parse_project());
    assert!(violations.is_empty(), "these paths import a later top-level module:\n{}", violations.join("\n"));
}

#[test]
fn files_have_no_import_cycle() {
    let cyclic_imports = find_cyclic_imports(&parse_project());
    assert!(cyclic_imports.is_empty(), "these imports form cycles:\n{}", cyclic_imports.join("\n"));
}

/// Parses a crate in which `top/b.rs` imports `top/a.rs`, `top/c.rs` imports `top/b.rs`, and `top/a.rs` is `source`.
fn parse_example(source: &str) -> ModuleTree {
    let directory = create_directory(&[
        ("lib.rs", "pub mod top; pub mod later;"),
        ("later.rs", "pub use crate::top::Parent;"),
        ("top/mod.rs", "mod a; mod b; mod c; pub use self::b::B as Renamed; pub use b::B; pub struct Parent(a::A, B);"),
        ("top/a.rs", source),
        ("top/b.rs", "use super::a::A;"),
        ("top/c.rs", "use super::B;"),
    ]);
    ModuleTree::parse(directory.path())
}

#[test]
fn detects_a_cycle_through_each_form_of_path() {
    for (source, path) in [
        ("use crate::top::b::B;", "crate::top::b::B"),
        ("use super::b::{self};", "super::b"),
        ("use crate::{top::{Parent, b::B}};", "crate::top::b::B"),
        ("use super::B;", "super::B"),
        ("use super::Renamed as Other;", "super::Renamed"),
        ("use super::b::*;", "super::b"),
        ("use crate::top; fn f() { top::B::new(); }", "top::B::new"),
        ("struct A(Vec<self::super::B>);", "self::super::B"),
        ("fn f() { assert!(super::b::is_valid()); }", "super::b::is_valid"),
        ("mod inline { use super::super::B; }", "super::super::B"),
    ] {
        let expected = [format!("top/a.rs -> top/b.rs ({path})"), "top/b.rs -> top/a.rs (super::a::A)".into()];
        assert_eq!(find_cyclic_imports(&parse_example(source)), expected, "{source}");
    }
}

#[test]
fn detects_a_cycle_of_three_files() {
    let expected =
        ["top/a.rs -> top/c.rs (super::c::C)", "top/b.rs -> top/a.rs (super::a::A)", "top/c.rs -> top/b.rs (super::B)"];
    assert_eq!(find_cyclic_imports(&parse_example("use super::c::C;")), expected);
}

#[test]
fn allows_imports_between_a_module_and_its_children() {
    let tree = parse_example("use anyhow::anyhow; use super::Parent; /** Unlike [`super::B`]. */ pub struct A;");
    assert_eq!(find_cyclic_imports(&tree), [""; 0]);
    assert_eq!(find_layer_violations(&tree), [""; 0]);
}

#[test]
fn detects_an_import_from_a_later_top_level_module() {
    let tree = parse_example("use crate::{later::Parent};");
    assert_eq!(find_layer_violations(&tree), ["top/a.rs: crate::later::Parent"]);
}
