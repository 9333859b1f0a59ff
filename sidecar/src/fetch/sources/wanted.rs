//! What a source is asked for.

use std::path::Path;

use tokio::sync::watch;
use weir_protocol::download::Download;

use crate::fetch::cache::Cache;

pub struct Wanted<'a> {
    /// Where the file or folder goes.
    pub path: &'a Path,
    pub cache: &'a Cache<'a>,
    /// A version that an earlier listing has given.
    pub pin: Option<&'a str>,
    /// A folder will not do.
    pub is_one_file: bool,
    pub prefers_safetensors: bool,
    pub progress: &'a watch::Sender<Download>,
}
