//! Reads the engine's output on its way to the log, for the cause of a crash. vLLM and SGLang tell it a hundred lines
//! before their last, which is more than the kubelet keeps.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use weir_protocol::crash::{self, Cause};

/// A longer line is read in pieces.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// What the engine said earlier than this before its end is not why it ended.
const RELEVANT_FOR: Duration = Duration::from_mins(1);
/// The engine's own children may keep its output open.
const LAST_LINES_LIMIT: Duration = Duration::from_secs(1);

pub struct Output {
    /// When each was last told.
    causes: Arc<Mutex<BTreeMap<Cause, Instant>>>,
    /// Closes when both streams have ended.
    reading: mpsc::Receiver<()>,
}

impl Output {
    pub fn of(engine: &mut Command) -> io::Result<Self> {
        let (sender, reading) = mpsc::channel(1);
        let output = Self { causes: Arc::default(), reading };
        engine.stdout(output.pass_on(io::stdout(), sender.clone())?).stderr(output.pass_on(io::stderr(), sender)?);
        Ok(output)
    }

    fn pass_on(&self, mut log: impl Write + Send + 'static, reading: mpsc::Sender<()>) -> io::Result<io::PipeWriter> {
        let (reader, writer) = io::pipe()?;
        let causes = self.causes.clone();
        std::thread::spawn(move || {
            let _reading = reading;
            let mut reader = BufReader::new(reader);
            let mut line = Vec::new();
            while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
                // The engine must not be held up for a log that has gone.
                let _ = log.write_all(&line);
                if let Some(cause) = crash::recognise(&String::from_utf8_lossy(&line)) {
                    causes.lock().insert(cause, Instant::now());
                }
                line.clear();
            }
        });
        Ok(writer)
    }

    /// For an engine that has ended.
    pub async fn cause(mut self) -> Option<Cause> {
        let _ = tokio::time::timeout(LAST_LINES_LIMIT, self.reading.recv()).await;
        let causes = std::mem::take(&mut *self.causes.lock());
        causes.into_iter().find(|(_, told)| told.elapsed() < RELEVANT_FOR).map(|(cause, _)| cause)
    }
}
