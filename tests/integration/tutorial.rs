//! Runs the commands in `docs/tutorial.md`, and compares their output with the documented output.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use regex::Regex;

use crate::support::{BINARY_PATH, create_directory, iter_code_blocks};

/// Kills the child process when dropped.
struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Returns a pattern for the `documented` line that accepts any numbers and spacing. `…` matches any text.
fn compile_output_pattern(documented: &str) -> Regex {
    let pattern = Regex::new(r"\d+(\\\.\d+)?").unwrap().replace_all(&regex::escape(documented), r"[\d.]+").into_owned();
    Regex::new(&pattern.split_whitespace().collect::<Vec<_>>().join(" +").replace('…', ".*")).unwrap()
}

#[test]
fn commands_print_the_documented_output() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let text = include_str!("../../docs/tutorial.md").replace("18830", &port);
    let config = include_str!("../../examples/tutorial/plant.yaml").replace("18830", &port);
    let directory = create_directory(&[("plant.yaml", &config)]);
    let binary_directory = Path::new(BINARY_PATH).parent().unwrap();
    let build_shell_command = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&directory)
            .env("PATH", format!("{}:/usr/bin:/bin", binary_directory.display()));
        shell
    };

    let mut blocks = iter_code_blocks(&text).map(|(_, block)| block);
    let _demo = ChildGuard(
        build_shell_command(&format!("exec {}", blocks.next().unwrap())).stdout(Stdio::null()).spawn().unwrap(),
    );
    let blocks: Vec<_> = blocks.collect();
    assert_eq!(blocks.len(), 16);
    for [commands, documented] in blocks.as_chunks().0 {
        let output = build_shell_command(&format!("exec 2>&1\n{commands}")).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.success(), !documented.starts_with("error"), "{commands}{printed}");
        for line in documented.lines() {
            assert!(
                compile_output_pattern(line).is_match(&printed),
                "{commands}printed:\n{printed}\nexpected a line that matches:\n{line}"
            );
        }
    }
}
