//! The status page: plain HTML from the snapshots, with no script and no other file.

mod card;
mod chart;

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;
use minijinja::Environment;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_protocol::health::Level;

use crate::serve::snapshots::Snapshots;

/// Were any text to escape its escaping, it could still run and load nothing.
pub const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'";
const SERVICES_PER_PAGE: usize = 25;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// A part of `NAMESPACE/NAME`.
    find: String,
    /// `NAMESPACE/NAME` of the one service to show, with its pods and all its decisions.
    service: String,
    page: usize,
    paused: bool,
}

pub fn render(snapshots: &Snapshots, view: &View, now: Timestamp) -> Result<String, minijinja::Error> {
    let mut all: Vec<_> = snapshots.all().into_iter().map(|posted| (card::level(&posted), posted)).collect();
    let counts = [Level::Critical, Level::Warning, Level::Ok]
        .map(|wanted| (wanted, all.iter().filter(|(level, _)| *level == wanted).count()));
    let wanted = view.find.trim().to_lowercase();
    all.retain(|(_, posted)| {
        let key = card::key(posted);
        if view.service.is_empty() { key.contains(&wanted) } else { key == view.service }
    });
    all.sort_by_key(|&(level, _)| Reverse(level));
    let pages = all.len().div_ceil(SERVICES_PER_PAGE).max(1);
    let page = view.page.clamp(1, pages);
    let cards = all.iter().skip((page - 1) * SERVICES_PER_PAGE).take(SERVICES_PER_PAGE).map(|(_, posted)| {
        let history = snapshots.history(&posted.snapshot.namespace, &posted.snapshot.service.name);
        card::card(posted, &history, now.as_second())
    });
    let values = json!({
        "view": view, "counts": counts, "cards": cards.collect::<Vec<_>>(), "page": page, "pages": pages,
        "time": now.strftime("%H:%M:%S UTC").to_string(),
    });
    // The template's name turns escaping on.
    Environment::new().render_named_str("page.html", include_str!("page.html"), minijinja::value::Serde(values))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use weir_crds::InferenceServiceStatus;

    use super::*;
    use crate::model::snapshot::{Snapshot, Subject};

    #[tokio::test(start_paused = true)]
    async fn the_worst_come_first_a_page_is_bounded_and_stale_figures_are_not_ok() {
        let snapshots = Snapshots::default();
        for number in 0..30 {
            let health = Some(if number == 29 { Level::Critical } else { Level::Ok });
            let status = InferenceServiceStatus { health, message: Some("<b>".into()), ..Default::default() }.into();
            let service = Subject { name: format!("s{number:02}"), ..Subject::default() };
            snapshots.post(Snapshot { namespace: "team".into(), service, status, ..Snapshot::default() });
        }
        let shown = |view: View| render(&snapshots, &view, Timestamp::now()).unwrap();
        let first = shown(View::default());
        assert!(
            first.matches("<article").count() == 25 && first.find("s29") < first.find("s00") && first.contains("29 OK")
        );
        assert_eq!(shown(View { page: usize::MAX, ..View::default() }).matches("<article").count(), 5);
        assert_eq!(shown(View { find: " Team/S1".into(), ..View::default() }).matches("<article").count(), 10);
        assert!(!first.contains("<b>") && !shown(View { find: "\"><b>".into(), ..View::default() }).contains("<b>"));

        tokio::time::advance(Duration::from_secs(9)).await;
        assert!(shown(View::default()).contains("29 Warning"));
    }
}
