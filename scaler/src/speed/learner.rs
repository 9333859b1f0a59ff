//! Learns the costs from the load reports.

use weir_protocol::evidence::Evidence;
use weir_protocol::report::Totals;

use super::costs::Costs;
use super::fading::Fading;
use super::pace::Pace;

/// Measurements fade by a factor of e over this many answers. Without answers they do not fade.
const MEMORY_ANSWERS: f64 = 1000.0;
const ANSWERS_TO_KNOW: f64 = 2.5;
/// Restored costs have given way to measured ones after this many answers.
const ANSWERS_TO_REPLACE: f64 = 50.0;

/// The running estimate of the [`Costs`] of replicas that are all alike.
#[derive(Clone, Debug, Default)]
pub struct Learner {
    evidence: Evidence,
    prompt_bytes: Fading,
    prompt_tokens: Fading,
    output_tokens: Fading,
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
        let new_answers = flow.measured as f64;
        if flow.evidence.is_possible() {
            let kept = (-new_answers / MEMORY_ANSWERS).exp();
            self.evidence = self.evidence.combine(flow.evidence, |sum, new| sum * kept + new);
        }
        if flow.measured == 0 {
            return;
        }
        self.prompt_bytes.add(flow.measured_bytes as f64, new_answers, MEMORY_ANSWERS);
        self.prompt_tokens.add(flow.measured_prompt_tokens as f64, new_answers, MEMORY_ANSWERS);
        self.output_tokens.add(flow.measured_output_tokens as f64, new_answers, MEMORY_ANSWERS);
        let answers = self.output_tokens.weight();
        if answers < ANSWERS_TO_KNOW {
            return;
        }
        let Some(pace) = Pace::fit(&self.evidence) else { return };
        let measured = Costs {
            seconds_per_prompt_byte: pace.seconds_per_byte,
            seconds_per_output_token: pace.seconds_per_token_when_full(slots),
            prompt_bytes: self.prompt_bytes.or_zero(),
            prompt_tokens: self.prompt_tokens.or_zero(),
            output_tokens: self.output_tokens.or_zero(),
        };
        let measured_share = (answers / ANSWERS_TO_REPLACE).min(1.0);
        self.costs = Some(self.restored.unwrap_or(measured).toward(measured, measured_share));
    }
}
