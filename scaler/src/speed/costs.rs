//! What a request costs a replica.

/// The price of prompts and tokens in seconds of one whole replica, and the size of a mean request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Costs {
    pub seconds_per_prompt_byte: f64,
    /// With every slot generating.
    pub seconds_per_output_token: f64,
    /// These three are means per request.
    pub prompt_bytes: f64,
    pub prompt_tokens: f64,
    pub output_tokens: f64,
}

impl Costs {
    pub fn prefill_tokens_per_second(&self) -> Option<f64> {
        rate(self.prompt_tokens, self.prompt_bytes * self.seconds_per_prompt_byte)
    }

    pub fn decode_tokens_per_second(&self) -> Option<f64> {
        rate(1.0, self.seconds_per_output_token)
    }

    pub fn seconds_per_request(&self) -> f64 {
        self.prompt_bytes * self.seconds_per_prompt_byte + self.output_tokens * self.seconds_per_output_token
    }

    /// The tokens a second of a full replica that also reads its requests' prompts.
    pub fn capacity(&self) -> Option<f64> {
        rate(self.output_tokens, self.seconds_per_request())
    }

    pub(super) fn is_possible(&self) -> bool {
        let figures = [
            self.seconds_per_prompt_byte,
            self.seconds_per_output_token,
            self.prompt_bytes,
            self.prompt_tokens,
            self.output_tokens,
        ];
        figures.iter().all(|figure| (0.0..1e20).contains(figure))
    }

    /// The costs that lie `share` of the way from these to `other`.
    pub(super) fn toward(self, other: Self, share: f64) -> Self {
        let between = |from: f64, to: f64| from + (to - from) * share;
        Self {
            seconds_per_prompt_byte: between(self.seconds_per_prompt_byte, other.seconds_per_prompt_byte),
            seconds_per_output_token: between(self.seconds_per_output_token, other.seconds_per_output_token),
            prompt_bytes: between(self.prompt_bytes, other.prompt_bytes),
            prompt_tokens: between(self.prompt_tokens, other.prompt_tokens),
            output_tokens: between(self.output_tokens, other.output_tokens),
        }
    }
}

/// A time too short to measure gives no rate.
fn rate(amount: f64, seconds: f64) -> Option<f64> {
    Some(amount / seconds).filter(|rate| (1e-9..1e9).contains(rate))
}
