//! Attention for one token, over only the cells that it may see, with AVX2.
//!
//! All lanes share one pool, and llama.cpp's kernel steps over every cell of it for each head of each token.
//! Here query heads that share their keys and values go together, so each row is read and widened once for all of them.

use std::arch::x86_64::*;

use bytemuck::cast;

/// The most query heads that go together.
pub const GROUP: usize = 4;
/// Rows are multiples of this many numbers.
pub const ROW_STEP: usize = 2 * LANES;
const LANES: usize = 8;
/// So many cells' values stay in the nearest cache while they are read piece by piece.
const BLOCK: usize = 16;
/// In numbers.
const CACHE_LINE: usize = 32;
const CELLS_AHEAD: usize = 8;

/// The bits of a 16-bit float.
pub type Half = u16;
const MINUS_INFINITY: Half = 0xfc00;

/// One head's keys or values: a row for each cell.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub numbers: &'a [Half],
    pub width: usize,
    pub stride: usize,
}

impl Rows<'_> {
    fn row(&self, cell: usize) -> &[Half] {
        &self.numbers[cell * self.stride..][..self.width]
    }

    /// The weights have pushed every row out of the caches since the last step, and no processor guesses the next.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn prefetch(&self, cell: usize) {
        for line in self.row(cell).chunks(CACHE_LINE) {
            _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast());
        }
    }
}

/// Room to work in, which is kept from token to token.
#[derive(Default)]
pub struct Attention {
    /// Those that the token may see.
    cells: Vec<usize>,
    /// For each of those cells, and each head.
    weights: Vec<[f32; GROUP]>,
}

pub struct Inputs<'a> {
    pub keys: Rows<'a>,
    pub values: Rows<'a>,
    /// For each cell, what is added to its score.
    pub mask: &'a [Half],
    pub scale: f32,
}

impl Attention {
    /// For 1 to [`GROUP`] queries. `output` has a row for each.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn attend(&mut self, queries: &[&[f32]], inputs: &Inputs, output: &mut [f32]) {
        self.find_cells(inputs.mask);
        match *queries {
            [a] => self.attend_with([a], inputs, output),
            [a, b] => self.attend_with([a, b], inputs, output),
            [a, b, c] => self.attend_with([a, b, c], inputs, output),
            [a, b, c, d] => self.attend_with([a, b, c, d], inputs, output),
            _ => unreachable!("a group has 1 to {GROUP} heads"),
        }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn attend_with<const HEADS: usize>(&mut self, queries: [&[f32]; HEADS], inputs: &Inputs, output: &mut [f32]) {
        self.score(queries, inputs);
        self.soften();
        self.mix::<HEADS>(inputs.values, output);
    }

    /// The lanes' cells lie mixed in the pool, so a branch on each would mostly be guessed wrong.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn find_cells(&mut self, mask: &[Half]) {
        self.cells.clear();
        let (chunks, rest) = mask.as_chunks::<LANES>();
        for (index, chunk) in chunks.iter().enumerate() {
            let is_open = _mm256_cmp_ps::<_CMP_GT_OQ>(widen(chunk), _mm256_set1_ps(f32::NEG_INFINITY));
            let mut bits = _mm256_movemask_ps(is_open);
            while bits != 0 {
                self.cells.push(index * LANES + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        self.cells.extend((mask.len() - rest.len()..mask.len()).filter(|&cell| mask[cell] != MINUS_INFINITY));
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn score<const HEADS: usize>(&mut self, queries: [&[f32]; HEADS], inputs: &Inputs) {
        let pieces = inputs.keys.width / LANES;
        let queries = queries.map(|query| &query.as_chunks::<LANES>().0[..pieces]);
        self.weights.resize(self.cells.len(), [0.0; GROUP]);
        for (index, (&cell, scores)) in self.cells.iter().zip(&mut self.weights).enumerate() {
            inputs.keys.prefetch(*self.cells.get(index + CELLS_AHEAD).unwrap_or(&cell));
            inputs.values.prefetch(cell);
            let key = &inputs.keys.row(cell).as_chunks::<LANES>().0[..pieces];
            let mut sums = [_mm256_setzero_ps(); GROUP];
            for piece in 0..pieces {
                let key = widen(&key[piece]);
                for head in 0..HEADS {
                    sums[head] = _mm256_fmadd_ps(key, cast(queries[head][piece]), sums[head]);
                }
            }
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
            let products = _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves));
            let bias = _mm_cvtph_ps(_mm_set1_epi16(inputs.mask[cell].cast_signed()));
            *scores = cast(_mm_fmadd_ps(products, _mm_set1_ps(inputs.scale), bias));
        }
    }

    /// Turns scores into weights that add up to 1.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn soften(&mut self) {
        let highest =
            self.weights.iter().fold(_mm_set1_ps(f32::MIN), |highest, &scores| _mm_max_ps(highest, cast(scores)));
        let mut total = _mm_setzero_ps();
        for weights in &mut self.weights {
            let raised = exp(_mm_sub_ps(cast(*weights), highest));
            total = _mm_add_ps(total, raised);
            *weights = cast(raised);
        }
        let share = _mm_div_ps(_mm_set1_ps(1.0), total);
        for weights in &mut self.weights {
            *weights = cast(_mm_mul_ps(cast(*weights), share));
        }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn mix<const HEADS: usize>(&self, values: Rows, output: &mut [f32]) {
        output.fill(0.0);
        let steps = values.width / ROW_STEP;
        let output = output.as_chunks_mut::<ROW_STEP>().0;
        for (cells, weights) in self.cells.chunks(BLOCK).zip(self.weights.chunks(BLOCK)) {
            for step in 0..steps {
                let mut sums: [[__m256; 2]; HEADS] = std::array::from_fn(|head| cast(output[head * steps + step]));
                for (&cell, weights) in cells.iter().zip(weights) {
                    let value =
                        values.numbers[cell * values.stride + step * ROW_STEP..][..ROW_STEP].as_chunks::<LANES>().0;
                    let value = [widen(&value[0]), widen(&value[1])];
                    for head in 0..HEADS {
                        let weight = _mm256_set1_ps(weights[head]);
                        sums[head][0] = _mm256_fmadd_ps(value[0], weight, sums[head][0]);
                        sums[head][1] = _mm256_fmadd_ps(value[1], weight, sums[head][1]);
                    }
                }
                for head in 0..HEADS {
                    output[head * steps + step] = cast(sums[head]);
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn widen(halves: &[Half; LANES]) -> __m256 {
    _mm256_cvtph_ps(cast(*halves))
}

/// For powers up to 0, to within a few millionths. It is 2ⁿ times a short series in what n leaves over.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn exp(power: __m128) -> __m128 {
    // Below this the weight is nothing, and products with it would be subnormal, which is slow.
    let power = _mm_max_ps(_mm_set1_ps(-50.0), power);
    let whole = _mm_cvtps_epi32(_mm_mul_ps(power, _mm_set1_ps(std::f32::consts::LOG2_E)));
    let rest = _mm_fnmadd_ps(_mm_cvtepi32_ps(whole), _mm_set1_ps(std::f32::consts::LN_2), power);
    let mut series = _mm_set1_ps(1.0 / 120.0);
    for coefficient in [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = _mm_fmadd_ps(series, rest, _mm_set1_ps(coefficient));
    }
    _mm_mul_ps(series, _mm_castsi128_ps(_mm_slli_epi32::<23>(_mm_add_epi32(whole, _mm_set1_epi32(127)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From ±⅛ to ±4.
    fn random_half(random: &mut fastrand::Rng) -> Half {
        random.u16(0x3000..0x4400) | random.u16(..2) << 15
    }

    fn value_of(half: Half) -> f64 {
        let size = 2_f64.powi(i32::from(half >> 10 & 31) - 15) * (1.0 + f64::from(half & 1023) / 1024.0);
        if half >> 15 == 0 { size } else { -size }
    }

    #[test]
    #[expect(unsafe_code, reason = "the kernel needs AVX2")]
    fn it_equals_attention_as_it_is_defined() {
        assert!(is_x86_feature_detected!("avx2"));
        let (mut random, mut attention) = (fastrand::Rng::with_seed(1), Attention::default());
        for _ in 0..200 {
            let (cells, heads, [key_width, width]) =
                (random.usize(1..70), random.usize(1..=GROUP), [(); 2].map(|()| ROW_STEP * random.usize(1..6)));
            let numbers: Vec<_> = (0..cells * 200).map(|_| random_half(&mut random)).collect();
            let mask: Vec<_> =
                (0..cells).map(|_| if random.bool() { random_half(&mut random) } else { MINUS_INFINITY }).collect();
            let queries: Vec<_> = (0..heads * key_width).map(|_| random.f32() * 8.0 - 4.0).collect();
            let queries: Vec<_> = queries.chunks(key_width).collect();
            let keys = Rows { numbers: &numbers, width: key_width, stride: 200 };
            let values = Rows { numbers: &numbers[100..], width, stride: 200 };
            let mut output = vec![f32::NAN; heads * width];
            // SAFETY: every processor with AVX2 has the other two.
            unsafe { attention.attend(&queries, &Inputs { keys, values, mask: &mask, scale: 0.25 }, &mut output) };

            let seen: Vec<_> = (0..cells).filter(|&cell| mask[cell] != MINUS_INFINITY).collect();
            for (query, output) in queries.iter().zip(output.chunks(width)) {
                let product = |cell| {
                    keys.row(cell)
                        .iter()
                        .zip(*query)
                        .map(|(&key, &query)| value_of(key) * f64::from(query))
                        .sum::<f64>()
                };
                let weights: Vec<_> =
                    seen.iter().map(|&cell| (product(cell) * 0.25 + value_of(mask[cell])).exp()).collect();
                let total: f64 = weights.iter().sum();
                for (index, &number) in output.iter().enumerate() {
                    let shares = seen
                        .iter()
                        .zip(&weights)
                        .map(|(&cell, weight)| value_of(values.row(cell)[index]) * weight / total);
                    assert!((f64::from(number) - shares.sum::<f64>()).abs() < 1e-4);
                }
            }
        }
    }
}
