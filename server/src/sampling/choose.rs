//! Picks a token from logits without sorting them all.

use std::f32::consts::LN_2;

use super::settings::Sampling;

/// Dividing by a smaller temperature overflows, and would choose the same token anyway.
const COLDEST: f32 = 1e-5;
/// So far below the best logit, a whole vocabulary adds less to a sum than an `f32` can hold.
const NEGLIGIBLE: f32 = 30.0;

/// `None` if every token is forbidden. The same `noise` gives the same token.
pub fn choose(logits: &[f32], settings: &Sampling, noise: u64) -> Option<usize> {
    let best = highest(logits);
    let favourite = logits.iter().position(|&logit| logit == best).filter(|_| best.is_finite())?;
    if settings.temperature < COLDEST {
        return Some(favourite);
    }
    let (floor, scale) = (floor(logits, best, settings), settings.temperature.recip());

    // The Gumbel-max draw. Unlike a walk along the cumulative distribution, it seldom changes its choice when another
    // batch rounds the logits differently.
    let bits = |token: usize| mix(noise ^ token as u64);
    let gumbel = |bits: u64| -(-(-(bits as f64 + 0.5) / 2_f64.powi(64)).ln_1p()).ln() as f32;
    let mut winner = (gumbel(bits(favourite)), favourite);
    for (token, &logit) in logits.iter().enumerate().filter(|&(_, &logit)| logit >= floor) {
        let (score, bits) = ((logit - best) * scale, bits(token));
        // The leading zeros bound the noise, which spares nearly every token two logarithms.
        if score + (bits.leading_zeros() + 1) as f32 * LN_2 > winner.0 && score + gumbel(bits) > winner.0 {
            winner = (score + gumbel(bits), token);
        }
    }
    Some(winner.1)
}

/// The lowest logit that passes top-k, then top-p, then min-p.
fn floor(logits: &[f32], best: f32, &Sampling { temperature, top_k, top_p, min_p, .. }: &Sampling) -> f32 {
    let mut floor = best - NEGLIGIBLE * temperature;
    if (1..logits.len()).contains(&top_k) {
        floor = floor.max(top(logits, top_k).last().map_or(floor, |&(logit, _)| logit));
    }
    if top_p < 1.0 {
        let weight = |logit: f32| f64::from(((logit - best) / temperature).exp());
        let mut passing: Vec<_> = logits.iter().copied().filter(|&logit| logit >= floor).collect();
        let total: f64 = passing.iter().map(|&logit| weight(logit)).sum();
        // Tokens lighter than this cannot be needed, even all together.
        let lightest = best + temperature * ((1.0 - top_p) * total as f32 / passing.len() as f32).min(1.0).ln();
        passing.retain(|&logit| logit >= lightest);
        passing.sort_unstable_by(|a, b| b.total_cmp(a));
        let mut missing = f64::from(top_p) * total;
        let last = passing.into_iter().find(|&logit| {
            missing -= weight(logit);
            missing <= 0.0
        });
        floor = last.unwrap_or(floor);
    }
    floor.max(best + temperature * min_p.ln())
}

/// The `count` highest logits and their tokens, highest first.
pub fn top(logits: &[f32], count: usize) -> Vec<(f32, usize)> {
    let descending = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    let (mut kept, mut bar) = (Vec::new(), f32::NEG_INFINITY);
    for (token, &logit) in logits.iter().enumerate() {
        if logit > bar {
            kept.push((logit, token));
            if kept.len() > 2 * count {
                bar = kept.select_nth_unstable_by(count, descending).1.0;
                kept.truncate(count);
            }
        }
    }
    kept.sort_unstable_by(descending);
    kept.truncate(count);
    kept
}

/// What to subtract from a logit to get a log probability.
pub fn log_total(logits: &[f32]) -> f32 {
    let best = highest(logits);
    let weights =
        logits.iter().filter(|&&logit| logit > best - NEGLIGIBLE).map(|logit| f64::from((logit - best).exp()));
    best + weights.sum::<f64>().ln() as f32
}

/// In lanes, which the compiler turns into vector instructions.
fn highest(logits: &[f32]) -> f32 {
    let higher = |a: f32, b: f32| if b > a { b } else { a };
    let (chunks, rest) = logits.as_chunks::<16>();
    let lanes = chunks
        .iter()
        .fold([f32::NEG_INFINITY; 16], |lanes, chunk| std::array::from_fn(|lane| higher(lanes[lane], chunk[lane])));
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, higher)
}

/// Well-spread bits from any number. A seed must give the same answer in every release, so this is not a library's.
pub fn mix(value: u64) -> u64 {
    let fold = |value: u64, odd: u64| {
        let product = u128::from(value) * u128::from(odd);
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(value ^ 0x243f_6a88_85a3_08d3, 0x9e37_79b9_7f4a_7c15), 0xb7e1_5162_8aed_2a6b)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHANCES: [f32; 5] = [0.1, 0.5, 0.0, 0.25, 0.15];

    #[test]
    fn tokens_are_drawn_as_often_as_each_setting_says() {
        let warm = Sampling { temperature: 1.0, ..Sampling::default() };
        for (settings, weights) in [
            (warm.clone(), CHANCES),
            (Sampling::default(), [0.0, 1.0, 0.0, 0.0, 0.0]),
            (Sampling { temperature: 0.5, ..warm.clone() }, CHANCES.map(|chance| chance * chance)),
            (Sampling { top_k: 2, ..warm.clone() }, [0.0, 0.5, 0.0, 0.25, 0.0]),
            (Sampling { top_p: 0.8, ..warm.clone() }, [0.0, 0.5, 0.0, 0.25, 0.15]),
            (Sampling { top_p: 0.0, ..warm.clone() }, [0.0, 1.0, 0.0, 0.0, 0.0]),
            (Sampling { top_k: 3, top_p: 0.8, ..warm.clone() }, [0.0, 0.5, 0.0, 0.25, 0.0]),
            (Sampling { min_p: 0.25, ..warm.clone() }, [0.0, 0.5, 0.0, 0.25, 0.15]),
        ] {
            let mut counts = [0.0; 5];
            (0..40_000).for_each(|draw| counts[choose(&CHANCES.map(f32::ln), &settings, mix(draw)).unwrap()] += 1.0);
            for (count, weight) in counts.into_iter().zip(weights) {
                let error: f32 = count / 40_000.0 - weight / weights.iter().sum::<f32>();
                assert!(error.abs() < 0.01 && (weight > 0.0 || count == 0.0), "{settings:?}: {counts:?}");
            }
        }
    }

    #[test]
    fn a_long_tail_gets_its_share() {
        let (mut logits, settings) =
            (vec![-(2000_f32.ln()); 2001], Sampling { temperature: 1.0, ..Sampling::default() });
        logits[0] = 0.0;
        let in_tail = (0..4000).filter(|&draw| choose(&logits, &settings, mix(draw)) != Some(0)).count();
        assert!((1880..2120).contains(&in_tail), "{in_tail}");
    }

    #[test]
    fn the_top_equals_a_full_sort() {
        let logits: Vec<_> = (0..1000).map(|token| (mix(token) % 300) as f32).collect();
        let mut sorted: Vec<_> = logits.iter().copied().zip(0..).collect();
        sorted.sort_by(|a, b| b.0.total_cmp(&a.0));
        for count in [0, 1, 20, 999] {
            assert_eq!(top(&logits, count), sorted[..count]);
        }
    }

    #[test]
    fn nothing_is_chosen_from_senseless_logits() {
        for logit in [f32::NAN, f32::NEG_INFINITY] {
            assert_eq!(choose(&[logit; 20], &Sampling::default(), 0), None);
        }
    }
}
