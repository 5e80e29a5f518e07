//! Printing, for people or for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn print(self, report: &(impl Display + Serialize)) -> io::Result<()> {
        let text = if self.is_json { serde_json::to_string(report)? } else { report.to_string() };
        writeln!(io::stdout(), "{}", printable(text.trim_end()))
    }

    pub fn error(self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        if self.is_json {
            eprintln!("{}", serde_json::json!({ "error": message }));
        } else {
            eprintln!("error: {}", printable(&message));
        }
    }
}

/// Keys and values are other people's text, which must not steer the terminal. The escapes are JSON's.
fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            out.extend(format!("\\u{:04x}", u32::from(character)).chars());
        } else {
            out.push(character);
        }
    }
    out
}

/// A duration, which is milliseconds in JSON and two units at most in text.
#[derive(Clone, Copy)]
pub struct Millis(pub Duration);

impl Serialize for Millis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_millis().serialize(serializer)
    }
}

impl Display for Millis {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = Duration::from_secs(self.0.as_secs());
        let text = humantime::format_duration(if seconds.is_zero() { self.0 } else { seconds });
        out.pad(&text.to_string().split(' ').take(2).collect::<Vec<_>>().join(" "))
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Said with every answer, since a wrong prefix is the likeliest mistake and Redis cannot notice it.
pub fn under(prefix: &str) -> String {
    if prefix.is_empty() { "(no prefix)".into() } else { format!("(prefix {prefix:?})") }
}
