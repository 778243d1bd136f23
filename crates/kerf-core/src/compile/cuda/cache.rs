//! Cubins on disk, one to a file, named by a hash of all that went into them.
//!
//! A file is renamed into place whole and has a checksum, so processes can share the folder, and anything
//! that is wrong with a file is only a miss.

use crate::compile::settings::Settings;
use cubecl_common::hash::{StableHash, StableHasher};
use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    time::SystemTime,
};

/// Past this, the files that were used longest ago are deleted.
const MAX_BYTES: u64 = 512 << 20;
/// A smaller file is not worth a look at all the others.
const SMALL_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
struct Entry {
    checksum: StableHash,
    #[serde(with = "serde_bytes")]
    cubin: Vec<u8>,
}

pub(super) struct Cache {
    pub folder: PathBuf,
    max_bytes: u64,
}

impl Cache {
    /// By default it lies in the user's cache folder.
    pub fn of(settings: &Settings) -> Option<Self> {
        let of_user = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("kerf"));
        let folder = settings.folder.clone().or_else(of_user).filter(|_| settings.disk_cache)?;
        Some(Self { folder: folder.join("kernels"), max_bytes: MAX_BYTES })
    }

    pub fn get(&self, key: StableHash) -> Option<Vec<u8>> {
        let path = self.path(key);
        let entry: Entry = ciborium::from_reader(&fs::read(&path).ok()?[..]).ok()?;
        // In a read-only folder the date stays, and nothing is deleted by it either.
        _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
        (entry.checksum == checksum(key, &entry.cubin)).then_some(entry.cubin)
    }

    pub fn put(&self, key: StableHash, cubin: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut builder = tempfile::Builder::new();
        // The umask decides who may read the cache, as it does for any file. A temporary file would be private.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(&self.folder)?;
        let entry = Entry { checksum: checksum(key, cubin), cubin: cubin.to_vec() };
        ciborium::into_writer(&entry, &mut file).map_err(io::Error::other)?;
        file.persist(self.path(key))?;
        if cubin.len() < SMALL_BYTES { Ok(()) } else { self.trim() }
    }

    pub fn get_value<T: DeserializeOwned>(&self, key: StableHash) -> Option<T> {
        ciborium::from_reader(&self.get(key)?[..]).ok()
    }

    /// If this fails, so does the `put` of a cubin, which leaves a note.
    pub fn put_value(&self, key: StableHash, value: &impl Serialize) {
        let mut bytes = Vec::new();
        if ciborium::into_writer(value, &mut bytes).is_ok() {
            _ = self.put(key, &bytes);
        }
    }

    fn trim(&self) -> io::Result<()> {
        // Another process may delete any of these meanwhile.
        let dated = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(dated).collect();
        files.sort();
        let mut kept = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept += bytes;
            if kept > self.max_bytes {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, key: StableHash) -> PathBuf {
        self.folder.join(format!("{key:032x}"))
    }
}

/// It covers the key, so a file under another's name is a miss too.
fn checksum(key: StableHash, cubin: &[u8]) -> StableHash {
    StableHasher::hash_one(&(key, cubin))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn cache(max_bytes: u64) -> (tempfile::TempDir, Cache) {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("kernels");
        (home, Cache { folder, max_bytes })
    }

    #[test]
    fn any_damage_is_a_miss_and_is_then_mended() {
        let (_home, cache) = cache(MAX_BYTES);
        cache.put(2, b"another kernel").unwrap();
        cache.put(1, b"a kernel").unwrap();
        let whole = fs::read(cache.path(1)).unwrap();
        let flipped = (0..whole.len()).map(|index| {
            let mut bytes = whole.clone();
            bytes[index] ^= 1;
            bytes
        });
        let truncated = (0..whole.len()).map(|length| whole[..length].to_vec());
        for damaged in flipped.chain(truncated).chain([fs::read(cache.path(2)).unwrap()]) {
            fs::write(cache.path(1), damaged).unwrap();
            assert_eq!(cache.get(1), None);
        }
        cache.put(1, b"a kernel").unwrap();
        assert_eq!(cache.get(1).unwrap(), b"a kernel");
    }

    #[test]
    #[cfg(unix)]
    fn a_cubin_has_the_permissions_of_any_new_file() {
        let (home, cache) = cache(MAX_BYTES);
        cache.put(1, b"a kernel").unwrap();
        let plain = File::create(home.path().join("plain")).unwrap();
        assert_eq!(
            fs::metadata(cache.path(1)).unwrap().permissions(),
            plain.metadata().unwrap().permissions()
        );
    }

    #[test]
    fn the_least_recently_used_go_first() {
        let (_home, cache) = cache(3500);
        for key in 1..=3 {
            cache.put(key, &[0; 1000]).unwrap();
            let file = File::options().write(true).open(cache.path(key)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64)).unwrap();
        }
        cache.get(1).unwrap();
        cache.put(4, &[0; 1000]).unwrap();
        assert_eq!([1, 2, 3, 4].map(|key| cache.get(key).is_some()), [true, false, true, true]);
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_an_error_and_a_miss() {
        let (_home, cache) = cache(MAX_BYTES);
        fs::write(&cache.folder, "a file is in the way").unwrap();
        assert!(cache.put(1, b"a kernel").is_err());
        assert_eq!(cache.get(1), None);
    }

    #[test]
    fn a_reader_never_sees_half_of_a_write() {
        let (_home, cache) = cache(MAX_BYTES);
        let cubin = vec![7; 1 << 16];
        cache.put(1, &cubin).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..100).for_each(|_| cache.put(1, &cubin).unwrap()));
            }
            (0..300).for_each(|_| assert_eq!(cache.get(1).as_ref(), Some(&cubin)));
        });
    }
}
