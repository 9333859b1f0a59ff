//! Weights in Q8_0 times the activations of a few tokens, with AVX2.
//!
//! llama.cpp has such kernels for its 4-bit types. For Q8_0 it reads the weights again for every second token.

use std::arch::x86_64::*;

use bytemuck::cast;

/// Numbers that share a scale.
pub const BLOCK: usize = 32;
/// A 16-bit float for the scale, and then a signed byte for each number.
pub const BLOCK_BYTES: usize = 2 + BLOCK;
/// So many tokens' sums fit in the registers.
const TILE: usize = 8;
/// How far ahead the weights are asked for, in bytes. The processor's own guesses stop at the end of each page.
const AHEAD: usize = 2048;

/// Each token's numbers, rounded to bytes, with a scale for each block.
pub struct Activations {
    tokens: usize,
    blocks: usize,
    /// By tile, then block, then token.
    bytes: Vec<__m256i>,
    scales: Vec<f32>,
}

impl Activations {
    /// The rows are equally long, and whole blocks.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn new(rows: &[&[f32]]) -> Self {
        let (tokens, blocks) = (rows.len(), rows[0].len() / BLOCK);
        let (mut bytes, mut scales) = (Vec::with_capacity(tokens * blocks), Vec::with_capacity(tokens * blocks));
        for tile in rows.chunks(TILE) {
            for block in 0..blocks {
                for row in tile {
                    let (rounded, scale) = round(&row.as_chunks().0[block]);
                    bytes.push(rounded);
                    scales.push(scale);
                }
            }
        }
        Self { tokens, blocks, bytes, scales }
    }

    /// `weights` begins with a row. Each token's product with that row goes to `write`, with the token's index.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn multiply(&self, weights: &[u8], mut write: impl FnMut(usize, f32)) {
        let row = &weights.as_chunks::<BLOCK_BYTES>().0[..self.blocks];
        for first in (0..self.tokens).step_by(TILE) {
            let write = &mut |token, product| write(first + token, product);
            match self.tokens - first {
                1 => self.multiply_tile::<1>(row, first, write),
                2 => self.multiply_tile::<2>(row, first, write),
                3 => self.multiply_tile::<3>(row, first, write),
                4 => self.multiply_tile::<4>(row, first, write),
                5 => self.multiply_tile::<5>(row, first, write),
                6 => self.multiply_tile::<6>(row, first, write),
                7 => self.multiply_tile::<7>(row, first, write),
                _ => self.multiply_tile::<TILE>(row, first, write),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn multiply_tile<const TOKENS: usize>(
        &self,
        row: &[[u8; BLOCK_BYTES]],
        first: usize,
        write: &mut impl FnMut(usize, f32),
    ) {
        let bytes = self.bytes[first * self.blocks..].as_chunks::<TOKENS>().0;
        let scales = self.scales[first * self.blocks..].as_chunks::<TOKENS>().0;
        let mut sums = [_mm256_setzero_ps(); TOKENS];
        for ((block, bytes), scales) in row.iter().zip(bytes).zip(scales) {
            _mm_prefetch::<_MM_HINT_T0>(block.as_ptr().wrapping_add(AHEAD).cast());
            let [low, high, weights @ ..] = *block;
            let scale = _mm256_cvtph_ps(_mm_set1_epi16(i16::from_le_bytes([low, high])));
            // The instruction takes one side unsigned, so the weights' signs move to the other.
            let (signs, sizes) = (cast(weights), _mm256_abs_epi8(cast(weights)));
            for token in 0..TOKENS {
                let pairs = _mm256_maddubs_epi16(sizes, _mm256_sign_epi8(bytes[token], signs));
                let fours = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                sums[token] = _mm256_fmadd_ps(fours, _mm256_mul_ps(scale, _mm256_set1_ps(scales[token])), sums[token]);
            }
        }
        for (token, sum) in sums.into_iter().enumerate() {
            let four = _mm_add_ps(_mm256_castps256_ps128(sum), _mm256_extractf128_ps::<1>(sum));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            write(token, _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two))));
        }
    }
}

/// The bytes, and their scale.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn round(numbers: &[f32; BLOCK]) -> (__m256i, f32) {
    // Without their signs, floats are in the order of their bits.
    let largest = f32::from_bits(numbers.iter().fold(0, |largest, number| largest.max(number.abs().to_bits())));
    let factor = _mm256_set1_ps(if largest > 0.0 { 127.0 / largest } else { 0.0 });
    let [a, b, c, d] = cast::<_, [__m256; 4]>(*numbers).map(|eight| _mm256_cvtps_epi32(_mm256_mul_ps(eight, factor)));
    let shuffled = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
    (_mm256_permutevar8x32_epi32(shuffled, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)), largest / 127.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(unsafe_code, reason = "the kernel needs AVX2")]
    fn numbers_that_need_no_rounding_give_the_exact_product() {
        assert!(is_x86_feature_detected!("avx2"));
        let mut random = fastrand::Rng::with_seed(1);
        for tokens in 1..=2 * TILE + 1 {
            let weights: Vec<_> = (0..3 * BLOCK).map(|_| random.i8(..)).collect();
            // 0.5, 1 and 2.
            let scales = [0x38, 0x3c, 0x40];
            let block = |(numbers, scale): (&[i8], u8)| [&[0, scale], bytemuck::cast_slice(numbers)].concat();
            let row: Vec<u8> = weights.chunks(BLOCK).zip(scales).flat_map(block).collect();
            let mut number = |index: usize| match index {
                _ if index / BLOCK == 4 => 0.0,
                _ if index % BLOCK == 5 => -127.0,
                _ => f32::from(random.i8(-127..)),
            };
            let numbers: Vec<_> = (0..tokens * weights.len()).map(&mut number).collect();
            let rows: Vec<_> = numbers.chunks(weights.len()).collect();
            let mut products = vec![f32::NAN; tokens];
            // SAFETY: every processor with AVX2 has the other two.
            unsafe { Activations::new(&rows).multiply(&row, |token, product| products[token] = product) };

            let term = |index: usize, number: f32| f32::from(weights[index]) * [0.5, 1.0, 2.0][index / BLOCK] * number;
            let expected =
                rows.iter().map(|row| row.iter().enumerate().map(|(index, &number)| term(index, number)).sum());
            assert_eq!(products, expected.collect::<Vec<f32>>());
        }
    }
}
