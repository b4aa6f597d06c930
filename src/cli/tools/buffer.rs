//! The `buffer` subcommand, which reads the buffers on disk without modifying them.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use crate::cli::CliError;
use crate::cli::output::{format_cell, format_table, init_warning_logger, lock_buffered_stdout};
use crate::codec::capture;
use crate::message::{Arena, reset_arena, time};
use crate::observability::Events;
use crate::offline::backlog;

#[derive(clap::Args)]
pub struct BufferCommand {
    /// The directory of one buffer, or a stateDir for all of its buffers. It is not modified.
    dir: PathBuf,

    /// Print the pending records of one buffer as a capture
    #[arg(long)]
    export: bool,

    /// Print one JSON line for each buffer: {name, dir, records, diskBytes, oldest, newest}
    #[arg(long, conflicts_with = "export")]
    json: bool,
}

impl BufferCommand {
    pub fn execute(self) -> Result<(), CliError> {
        init_warning_logger();
        let directories = backlog::find_buffers(&self.dir)?;
        let mut stdout = lock_buffered_stdout();
        match &directories[..] {
            [] => {
                let hint = "pass a stateDir or the buffer.path of a stream";
                return Err(CliError::Usage(format!("error: {} contains no buffer; {hint}", self.dir.display())));
            }
            [directory] if self.export => export_buffer(directory, &mut stdout)?,
            _ if self.export => {
                let choices: String = directories.iter().map(|path| format!("\n  {}", path.display())).collect();
                return Err(CliError::Usage(format!("error: --export requires one buffer; choose from:{choices}")));
            }
            _ => self.list_buffers(&directories, &mut stdout)?,
        }
        Ok(stdout.flush()?)
    }

    fn list_buffers(&self, directories: &[PathBuf], output: &mut impl Write) -> anyhow::Result<()> {
        let summaries = directories.iter().map(|path| summarize_buffer(path)).collect::<anyhow::Result<Vec<_>>>()?;
        let lines = if self.json {
            summaries.iter().map(Json::to_string).collect()
        } else {
            let keys = ["name", "records", "diskBytes", "oldest", "newest"];
            let rows = summaries.iter().map(|summary| keys.map(|key| format_cell(&summary[key])));
            format_table(["BUFFER", ">RECORDS", ">BYTES", "OLDEST", "NEWEST"], rows)
        };
        Ok(writeln!(output, "{}", lines.join("\n"))?)
    }
}

fn summarize_buffer(directory: &Path) -> anyhow::Result<Json> {
    let buffer = backlog::open_buffer(directory, &Events::default())?;
    let mut record_count = 0_u64;
    let mut oldest_ms = None;
    let mut newest_ms = None;
    backlog::for_each_record(&buffer, |record| {
        record_count += 1;
        oldest_ms.get_or_insert(record.recv_ms);
        newest_ms = Some(record.recv_ms);
        Ok(())
    })?;
    let arena = Arena::new();
    Ok(json!({
        "name": buffer.name(),
        "dir": directory.to_string_lossy(),
        "records": record_count,
        "diskBytes": buffer.size_bytes(),
        "oldest": oldest_ms.map(|ms| time::format_rfc3339(&arena, ms)),
        "newest": newest_ms.map(|ms| time::format_rfc3339(&arena, ms)),
    }))
}

fn export_buffer(directory: &Path, output: &mut impl Write) -> anyhow::Result<()> {
    let buffer = backlog::open_buffer(directory, &Events::default())?;
    let mut arena = Arena::new();
    let mut line = Vec::new();
    backlog::for_each_record(&buffer, |record| {
        reset_arena(&mut arena);
        line.clear();
        capture::write_delivery(&record.to_delivery(&arena), &arena, &mut line);
        output.write_all(&line)
    })
}
