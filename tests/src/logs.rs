//! Capturing what the cache logs.

use std::io;
use std::sync::{Mutex, Once};

use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The log events of the whole process since [`Logs::capture`].
///
/// The cache also logs from its own thread, so events cannot be told apart by test. Search for
/// text that only one test produces, such as its key template, or use [`crate::in_own_process`].
pub struct Logs {
    start: usize,
}

impl Logs {
    /// Starts recording events of every level.
    pub fn capture() -> Self {
        Self::capture_with(FmtSpan::NONE)
    }

    /// Also records what happens to spans. Only the first capture in a process decides that.
    pub fn capture_with(span_events: FmtSpan) -> Self {
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            tracing_subscriber::fmt()
                .with_max_level(Level::TRACE)
                .with_span_events(span_events)
                .with_ansi(false)
                .without_time()
                .with_writer(|| Recorder)
                .init();
        });
        let start = LINES.lock().unwrap().len();
        Self { start }
    }

    /// The events that mention `text`, each as one line that starts with its level.
    pub fn containing(&self, text: &str) -> Vec<String> {
        let lines = LINES.lock().unwrap();
        let found = lines[self.start..].iter().filter(|line| line.contains(text));
        found.cloned().collect()
    }

    /// The warnings and errors that mention `text`.
    pub fn warnings(&self, text: &str) -> Vec<String> {
        let mut lines = self.containing(text);
        lines.retain(|line| line.starts_with("WARN") || line.starts_with("ERROR"));
        lines
    }
}

/// The subscriber writes each event in one call.
struct Recorder;

impl io::Write for Recorder {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event).trim().to_owned();
        LINES.lock().unwrap().push(line);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
