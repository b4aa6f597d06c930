//! [`PrinterThread`] formats and prints the output of `replay` on a separate thread, because serializing a message to
//! JSON costs as much CPU time as routing it.

use std::io::{self, Write};
use std::thread::{self, JoinHandle};

use serde::{Deserialize, Serialize};

use super::batch_channel::{BatchReceiver, BatchSender, create_batch_channel};
use crate::message::{Arena, Value, reset_arena};
use crate::offline::OfflineOutput;

#[derive(Serialize, Deserialize)]
pub enum OutputLine<'a> {
    Output(#[serde(borrow)] OfflineOutput<'a>),
    Rejected { route: &'a str, topic: &'a str, error: &'a str },
}

pub struct PrinterThread {
    pub sender: BatchSender,
    thread: JoinHandle<io::Result<()>>,
}

impl PrinterThread {
    pub fn spawn() -> Self {
        let (sender, receiver) = create_batch_channel();
        PrinterThread { sender, thread: thread::spawn(|| print_lines(receiver)) }
    }

    /// Waits until all lines are printed, and returns the write error, if there was one.
    pub fn join(self) -> io::Result<()> {
        drop(self.sender);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn print_lines(mut receiver: BatchReceiver) -> io::Result<()> {
    let mut arena = Arena::new();
    let mut text = Vec::new();
    while let Some(lines) = receiver.receive_batch() {
        for line in lines {
            reset_arena(&mut arena);
            match line {
                OutputLine::Output(output) => output.to_value(&arena).write_json(&mut text),
                OutputLine::Rejected { route, topic, error } => {
                    let fields = [("route", route), ("target", "rejected"), ("topic", topic), ("error", error)];
                    Value::from_fields(&arena, fields.map(|(key, text)| (key, Value::Str(text)))).write_json(&mut text);
                }
            }
            text.push(b'\n');
        }
        io::stdout().write_all(&text)?;
        text.clear();
    }
    Ok(())
}
