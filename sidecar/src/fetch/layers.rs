//! Takes a model's files out of an image's layers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::failures::{contained, unwritable};

/// Before a name, it removes that file or folder of the lower layers.
const WHITEOUT: &str = ".wh.";
/// It removes all that the lower layers have in its folder.
const OPAQUE: &str = ".wh..wh..opq";
const MAX_FILES: usize = 10_000;

/// A layer that is a tar archive.
pub struct Archive {
    pub path: PathBuf,
    pub media_type: String,
    /// The folder in it that holds the model, with a slash at its end, or empty for all of it.
    pub prefix: String,
}

impl Archive {
    /// Keeps `files`, the paths in `folder` that the layers have so far, up to date. Then it removes itself.
    pub fn unpack(&self, folder: &Path, files: &mut BTreeSet<PathBuf>) -> Result<(), Failure> {
        files.remove(&self.path);
        let lower = files.clone();
        let mut archive = tar::Archive::new(self.open().map_err(unreadable)?);
        for entry in archive.entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let name = name.trim_start_matches("./").trim_start_matches('/').strip_prefix(&self.prefix);
            let Some(name) = name.filter(|_| entry.header().entry_type() != EntryType::Directory) else { continue };
            let path = folder.join(contained(name)?);
            if let Some(hidden) = hidden_by(&path) {
                for gone in lower.iter().filter(|file| file.starts_with(&hidden) && file.starts_with(folder)) {
                    files.remove(gone);
                    let _ = fs::remove_file(gone);
                }
            } else if entry.header().entry_type().is_file() && files.len() < MAX_FILES {
                write(&mut entry, &path).map_err(unwritable)?;
                files.insert(path);
            } else {
                let message = format!(
                    "An image may hold {MAX_FILES} plain files and no link, so not {name:?}. Copy the files themselves into it."
                );
                return Err(Failure::new(Reason::InvalidModel, message));
            }
        }
        fs::remove_file(&self.path).map_err(unwritable)
    }

    fn open(&self) -> io::Result<Box<dyn Read>> {
        let file = BufReader::new(File::open(&self.path)?);
        Ok(match self.media_type.rsplit(['+', '.']).next() {
            Some("gzip") => Box::new(MultiGzDecoder::new(file)),
            Some("zstd") => Box::new(zstd::Decoder::with_buffer(file)?),
            _ => Box::new(file),
        })
    }
}

fn hidden_by(path: &Path) -> Option<PathBuf> {
    match path.file_name()?.to_str()? {
        OPAQUE => path.parent().map(Into::into),
        name => Some(path.with_file_name(name.strip_prefix(WHITEOUT)?)),
    }
}

fn write(content: &mut impl Read, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    // An engine of another pod may have the earlier file mapped.
    let _ = fs::remove_file(path);
    let mut file = io::BufWriter::with_capacity(1 << 20, File::create(path)?);
    io::copy(content, &mut file)?;
    file.into_inner()?.sync_all()
}

fn unreadable(error: io::Error) -> Failure {
    Failure::new(Reason::InvalidModel, format!("A layer of the image is no tar archive: {error}. Push it again."))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each layer is the names in it. One that ends in `@` is a link.
    fn unpacked(layers: &[&str]) -> Result<String, Failure> {
        let (root, mut files) = (tempfile::tempdir().unwrap(), BTreeSet::new());
        let (path, folder) = (root.path().join("layer"), root.path().join("model"));
        for names in layers {
            let mut builder = tar::Builder::new(File::create(&path).unwrap());
            for name in names.split(' ') {
                let mut header = tar::Header::new_old();
                // The builder itself would refuse `..`.
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_entry_type(if name.ends_with('@') { EntryType::Symlink } else { EntryType::Regular });
                header.set_size(0);
                header.set_cksum();
                builder.append(&header, io::empty()).unwrap();
            }
            builder.finish().unwrap();
            Archive { path: path.clone(), media_type: "x.tar".into(), prefix: "models/".into() }
                .unpack(&folder, &mut files)?;
        }
        assert!(files.iter().all(|file| file.is_file()));
        Ok(files.iter().map(|file| file.strip_prefix(&folder).unwrap().to_str().unwrap()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn only_the_models_folder_is_taken_as_the_top_layer_leaves_it() {
        assert_eq!(unpacked(&["bin/sh@ ./models/a /models/b/c", "models/d"]).unwrap(), "a b/c d");
        assert_eq!(unpacked(&["models/a models/b/c", "models/.wh.b"]).unwrap(), "a");
        assert_eq!(unpacked(&["models/a", "models/.wh..wh..opq models/d"]).unwrap(), "d");
        for hostile in ["models/../escaped", "models/link@"] {
            assert_eq!(unpacked(&[hostile]).unwrap_err().reason, Reason::InvalidModel);
        }
    }
}
