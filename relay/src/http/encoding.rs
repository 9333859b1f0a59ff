//! Compressed request bodies.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;
use weir_protocol::error::ApiError;

const STEP_BYTES: u64 = 64 << 10;
/// 8 MiB, the most that HTTP lets a sender of zstd ask for.
const MAX_WINDOW_LOG: u32 = 23;

/// `reserve` is asked for each piece, as it is for an upload.
pub async fn decode(
    encoding: &HeaderValue,
    body: Bytes,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, ApiError> {
    let malformed = |_| ApiError::invalid("The request body is not compressed as its Content-Encoding says.");
    let mut decoder: Box<dyn Read + Send> = match encoding.as_bytes().to_ascii_lowercase().as_slice() {
        b"" | b"identity" => return Ok(body),
        b"gzip" | b"x-gzip" => Box::new(MultiGzDecoder::new(&*body)),
        b"deflate" => Box::new(ZlibDecoder::new(&*body)),
        b"zstd" => {
            let mut decoder = zstd::Decoder::with_buffer(&*body).map_err(malformed)?;
            decoder.window_log_max(MAX_WINDOW_LOG).map_err(malformed)?;
            Box::new(decoder)
        }
        _ => return Err(ApiError::new(415, "unsupported_encoding", "Content-Encoding must be gzip, deflate or zstd.")),
    };
    let mut plain = Vec::new();
    loop {
        let added = decoder.by_ref().take(STEP_BYTES).read_to_end(&mut plain).map_err(malformed)?;
        if plain.len() > max_bytes {
            return Err(ApiError::body_too_large(max_bytes));
        } else if !reserve(added) {
            return Err(ApiError::no_room());
        } else if added == 0 {
            plain.shrink_to_fit();
            return Ok(plain.into());
        }
        // A small body can take long, and the thread has streams to relay.
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::{GzEncoder, ZlibEncoder};

    use super::*;

    #[tokio::test]
    async fn each_encoding_is_read_within_the_limit_and_the_budget() {
        let plain = vec![b'a'; 1 << 20];
        let encoders: [(_, Box<dyn Read>); 3] = [
            ("GZIP", Box::new(GzEncoder::new(&*plain, Compression::fast()))),
            ("deflate", Box::new(ZlibEncoder::new(&*plain, Compression::fast()))),
            ("zstd", Box::new(zstd::stream::read::Encoder::new(&*plain, 0).unwrap())),
        ];
        for (name, mut encoder) in encoders {
            let mut packed = Vec::new();
            encoder.read_to_end(&mut packed).unwrap();
            let read = async |body: &[u8], max_bytes, has_room| {
                let decoded =
                    decode(&HeaderValue::from_static(name), body.to_vec().into(), max_bytes, |_| has_room).await;
                decoded.map(|body| body == plain).map_err(|error| error.status)
            };
            assert_eq!(read(&packed, 1 << 20, true).await, Ok(true));
            assert_eq!(read(&packed, 1 << 19, true).await, Err(413));
            assert_eq!(read(&packed, 1 << 20, false).await, Err(429));
            assert_eq!(read(&packed[..packed.len() / 2], 1 << 20, true).await, Err(400), "{name}");
        }
        assert_eq!(decode(&HeaderValue::from_static("br"), Bytes::new(), 1, |_| true).await.unwrap_err().status, 415);
    }
}
