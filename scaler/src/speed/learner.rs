//! Learns the costs from the load reports.

use weir_protocol::evidence::Evidence;
use weir_protocol::report::Totals;

use super::costs::Costs;
use super::pace::Pace;
use super::sums::Sums;

/// Measurements fade by a factor of e over this many answers. Without answers they do not fade.
const MEMORY_ANSWERS: f64 = 1000.0;
const ANSWERS_TO_KNOW: u64 = 3;
/// Restored costs have given way to measured ones after this many answers.
const ANSWERS_TO_REPLACE: f64 = 50.0;

/// The running estimate of the [`Costs`] of replicas that are all alike.
#[derive(Clone, Debug, Default)]
pub struct Learner {
    evidence: Sums<12>,
    /// Prompts' bytes, their tokens, and output tokens.
    sizes: Sums<3>,
    answers: u64,
    restored: Option<Costs>,
    costs: Option<Costs>,
}

impl Learner {
    /// A learner that starts from costs that were saved, or that other replicas had. Impossible ones are ignored.
    pub fn restore(costs: Option<Costs>) -> Self {
        let restored = costs.filter(Costs::is_possible);
        Self { restored, costs: restored, ..Self::default() }
    }

    /// `None` until three answers have been measured, unless costs were restored.
    pub fn costs(&self) -> Option<Costs> {
        self.costs
    }

    /// Learns from what the replicas have counted since the last call. Each of them has `slots` slots.
    pub fn observe(&mut self, flow: &Totals, slots: u32) {
        if flow.measured == 0 {
            return;
        }
        let new_answers = flow.measured as f64;
        if flow.evidence.is_possible() && flow.evidence != Evidence::default() {
            self.evidence.add(flow.evidence.sums(), new_answers, MEMORY_ANSWERS);
        }
        let sizes = [flow.measured_bytes, flow.measured_prompt_tokens, flow.measured_output_tokens];
        self.sizes.add(sizes.map(|size| size as f64), new_answers, MEMORY_ANSWERS);
        self.answers = self.answers.saturating_add(flow.measured);
        if self.answers < ANSWERS_TO_KNOW {
            return;
        }
        let Some(pace) = Pace::fit(&Evidence::from_sums(self.evidence.get())) else { return };
        let [prompt_bytes, prompt_tokens, output_tokens] = self.sizes.means();
        let measured = Costs {
            seconds_per_prompt_byte: pace.seconds_per_byte,
            seconds_per_output_token: pace.seconds_per_token_when_full(slots),
            prompt_bytes,
            prompt_tokens,
            output_tokens,
        };
        let measured_share = (self.answers as f64 / ANSWERS_TO_REPLACE).min(1.0);
        self.costs = Some(self.restored.unwrap_or(measured).toward(measured, measured_share));
    }
}
