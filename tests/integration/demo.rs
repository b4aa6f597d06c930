//! Runs the `demo` subcommand, which starts the complete processor with an embedded broker.

use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::{create_directory, list_files, run_command};

/// Returns the total row count of the Parquet files in `directory`.
fn count_rows(directory: &Path) -> i64 {
    let readers = list_files(directory).into_iter().map(|path| SerializedFileReader::try_from(path.as_path()).unwrap());
    readers.map(|reader| reader.metadata().file_metadata().num_rows()).sum()
}

#[test]
fn displayed_counts_match_the_archived_rows() {
    let directory = tempfile::tempdir().unwrap();
    let output = run_command(&directory, "demo --seconds 2");
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
    let stdout = output.stdout;
    let parse_counts = |route: &str| -> Vec<i64> {
        let line = stdout.lines().find(|line| line.starts_with(route)).unwrap();
        line.split_whitespace().skip(1).take(3).map(|count| count.parse().unwrap()).collect()
    };
    let archived_count = count_rows(&directory.path().join("demo-output/samples"));
    assert_eq!(parse_counts("archive"), [archived_count, archived_count, 0]);
    assert_eq!(parse_counts("rollup")[1], count_rows(&directory.path().join("demo-output/rollups")));
    assert!(archived_count > 0 && parse_counts("oee")[1] > 0 && parse_counts("oee")[2] == 0, "{stdout}");
}

#[test]
fn invalid_config_exits_with_2() {
    let directory = create_directory(&[("bad.json", r#"{"componnet": {}}"#)]);
    let output = run_command(&directory, "demo --seconds 2 --config bad.json");
    assert_eq!(output.exit_code, 2);
    assert!(output.stderr.contains(r#"did you mean "component"?"#));
}
