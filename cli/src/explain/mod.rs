//! `kubectl weir explain`.

mod advice;
mod findings;

use console::style;
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::{Connection, service_name};
use crate::output::{Format, level, plain};

#[derive(clap::Args)]
pub struct Args {
    /// The service
    #[arg(value_parser = service_name)]
    name: String,
    /// Print the same sentences as lists
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(connection: &Connection, args: &Args) -> anyhow::Result<String> {
    let service = connection.open(false).await?.get(&args.name).await?;
    let (key, status) = (service.key(), &service.status);
    let sections = [
        ("level", "Why this level", findings::level(&service)),
        ("count", "Why this count", findings::count(&service, Timestamp::now())),
        ("learned", "What was learned", findings::learned(&service)),
        ("advice", "What to change", advice::advice(&service)),
    ];
    if let Some(format) = args.output {
        let mut object = json!({"service": key, "health": status.health, "reason": status.reason});
        sections.iter().for_each(|(field, _, lines)| object[field] = json!(lines));
        return format.write(&object);
    }
    let mut text = match &status.reason {
        Some(reason) => format!("{key} is {}: {}\n", level(status.health), plain(reason)),
        None => format!("{key} has no status yet\n"),
    };
    for (_, heading, lines) in sections.iter().filter(|(.., lines)| !lines.is_empty()) {
        text += &format!("\n{}\n", style(heading).bold());
        text.extend(lines.iter().map(|line| format!("  {}\n", plain(line))));
    }
    Ok(text)
}
