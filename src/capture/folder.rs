//! A capture on disk. docs/formats.md defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::choice::KernelShare;
use crate::artifact::CAPTURE_INDEX;
use crate::error::{Error, Result};
use crate::job::Shape;
use crate::ptx::{DistinctPointers, Fact};
use crate::sys::{files, process};
use crate::target::Arch;
use crate::text::{excerpt, regex};

const CAPTURES_FOLDER: &str = "warptune-captures";
const FORMAT: &str = "warptune-capture";
const FORMAT_VERSION: u64 = 1;
/// The size of a `CUlaunchAttribute`.
pub(super) const ATTRIBUTE_BYTES: usize = 72;
/// No address of a GPU is higher.
const END_OF_MEMORY: u64 = 1 << 57;

pub(crate) struct Capture {
    pub folder: PathBuf,
    pub contents: Contents,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    format: String,
    version: u64,
    pub command: Vec<String>,
    pub gpu: String,
    pub arch: Arch,
    pub kernels: Vec<KernelShare>,
    /// The names of the kernels that were launched from several modules or in several shapes, of which not all are saved.
    pub partly_saved: BTreeSet<String>,
    pub launches: Vec<SavedLaunch>,
}

/// Each file is named by its hash, so equal ones are stored once.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedLaunch {
    /// Its mangled name.
    pub kernel: String,
    /// It has neither file if its code comes from a build, as it never does in a capture that is kept.
    pub ptx: String,
    /// The machine code that ran, unless the driver made that from the PTX.
    pub cubin: Option<String>,
    /// What NVRTC was given, if that made the PTX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// How many such launches the program's time holds. With none, it only verifies.
    pub weight: f64,
    /// How long it took in the program.
    #[serde(default)]
    pub ms: Option<f64>,
    pub shape: Shape,
    pub function_attributes: BTreeMap<u32, i32>,
    pub launch_attributes: Vec<Hex>,
    /// A `CUfunc_cache`.
    #[serde(default)]
    pub cache_config: u64,
    /// The bytes of L2 that were set aside for accesses that persist.
    #[serde(default)]
    pub persisting_l2: u64,
    pub arguments: Vec<Hex>,
    /// What held at the launches that it stands for, and may be assumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<Fact>,
    /// The pointers that it only loads through, and that were in other allocations than those that it stores through.
    #[serde(default, skip_serializing_if = "DistinctPointers::is_empty")]
    pub distinct: DistinctPointers,
    /// Whether it stands only for launches of its own shape, has no attributes, and was given its arguments one by one.
    #[serde(default)]
    pub is_plain: bool,
    /// If it is plain but for standing for several shapes, the largest of those that differ from it in their grids alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plain_shapes: Vec<Shape>,
    /// In the order of their addresses.
    pub buffers: Vec<Buffer>,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hex(#[serde(with = "hex")] pub Vec<u8>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Buffer {
    pub address: u64,
    pub size: u64,
    /// Whether it is pinned memory of the host's.
    #[serde(default)]
    pub is_host: bool,
    pub file: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub name: String,
    pub size: u64,
    pub file: String,
}

impl Contents {
    pub(super) fn new(
        command: &[String],
        gpu: &str,
        arch: Arch,
        kernels: Vec<KernelShare>,
        partly_saved: BTreeSet<String>,
        launches: Vec<SavedLaunch>,
    ) -> Self {
        Self {
            format: FORMAT.into(),
            version: FORMAT_VERSION,
            command: command.into(),
            gpu: gpu.into(),
            arch,
            kernels,
            partly_saved,
            launches,
        }
    }

    /// What results are named after.
    pub fn stem(&self) -> String {
        stem(&self.command)
    }

    fn files(&self) -> BTreeSet<&String> {
        let of_launch = self.launches.iter().flat_map(
            |SavedLaunch { ptx, cubin, source, buffers, variables, .. }| {
                let data = buffers
                    .iter()
                    .map(|buffer| &buffer.file)
                    .chain(variables.iter().map(|variable| &variable.file));
                data.chain([ptx]).chain(cubin).chain(source)
            },
        );
        of_launch.collect()
    }

    /// What cannot be so in one that was saved. Its names go into paths, and into the server's commands.
    fn fault(&self) -> Option<&'static str> {
        let launches = || self.launches.iter();
        let names =
            launches().flat_map(|it| it.variables.iter().map(|variable| &variable.name).chain([&it.kernel]));
        let is_in_order = |SavedLaunch { buffers, .. }: &SavedLaunch| {
            let bounds = buffers
                .iter()
                .flat_map(|buffer| [buffer.address, buffer.address.saturating_add(buffer.size)]);
            bounds.chain([END_OF_MEMORY]).is_sorted()
        };
        let checks = [
            (
                self.files()
                    .iter()
                    .all(|file| regex!(r"^[0-9a-f]{32}\.(?:ptx|cubin|bin|json)$").is_match(file)),
                "a file has a name that is no hash",
            ),
            (
                names.into_iter().all(|name| regex!(r"^[A-Za-z_$][\w$.]*$").is_match(name)),
                "a kernel or a variable has a name that PTX does not allow",
            ),
            (launches().all(is_in_order), "buffers overlap, or are out of order"),
            (
                launches().flat_map(|it| &it.launch_attributes).all(|it| it.0.len() == ATTRIBUTE_BYTES),
                "an attribute is cut short",
            ),
            (
                launches().all(|it| it.weight >= 0.0 && it.ms.is_none_or(|ms| ms >= 0.0))
                    && launches().any(|it| it.weight > 0.0),
                "its launches have no weight",
            ),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
    }
}

impl Capture {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(CAPTURE_INDEX).is_file()
    }

    pub fn index(&self) -> PathBuf {
        self.folder.join(CAPTURE_INDEX)
    }

    /// Reads it, and checks every file.
    pub fn open(folder: &Path) -> Result<Self> {
        let index = folder.join(CAPTURE_INDEX);
        let damaged = |why: &str| {
            Error::input(format!("the capture in {} is damaged: {}", folder.display(), excerpt(why)))
        };
        let json: serde_json::Value =
            files::parse_json(&files::read_text(&index)?).map_err(|error| error.at(index.display()))?;
        if json["format"] != FORMAT {
            return Err(Error::input(format!("{} is not the index of a capture", index.display())));
        } else if json["version"].as_u64() > Some(FORMAT_VERSION) {
            let error = Error::input(format!(
                "the capture in {} has format version {}",
                folder.display(),
                json["version"]
            ));
            return Err(error.note("update warptune to open it"));
        }
        let contents: Contents = serde_json::from_value(json).map_err(|cause| damaged(&cause.to_string()))?;
        contents.fault().map_or(Ok(()), |fault| Err(damaged(fault)))?;
        for SavedLaunch { buffers, variables, .. } in &contents.launches {
            let mut sizes = buffers
                .iter()
                .map(|it| (&it.file, it.size))
                .chain(variables.iter().map(|it| (&it.file, it.size)));
            let differs = |(file, size): &(&String, u64)| {
                folder.join(file).metadata().is_ok_and(|about| about.len() != *size)
            };
            sizes.find(differs).map_or(Ok(()), |(file, _)| {
                Err(damaged(&format!("{file} has another size than is listed")))
            })?;
        }
        for file in contents.files() {
            if !file.starts_with(&short_hash(&folder.join(file))?) {
                return Err(damaged(&format!("{file} has changed")));
            }
        }
        Ok(Self { folder: folder.into(), contents })
    }
}

/// The folder for a new capture: the one that was asked for, unless it holds anything. Nothing is made yet.
pub(super) fn plan(asked: Option<&Path>, command: &[String]) -> Result<PathBuf> {
    let Some(folder) = asked else {
        let now =
            humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(['-', ':', '.'], "");
        return Ok(Path::new(CAPTURES_FOLDER).join(format!("{}-{now}", stem(command))));
    };
    if folder.symlink_metadata().is_ok()
        && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
    {
        let error = Error::input(format!(
            "the capture cannot be saved in {}, which is there and is no empty folder",
            folder.display()
        ));
        return Err(error.note("name a new folder with -o"));
    }
    Ok(folder.into())
}

/// The script that a command runs, or else its program.
fn stem(command: &[String]) -> String {
    let named =
        command.iter().find(|word| word.ends_with(".py") || word.ends_with(".sh")).or(command.first());
    named
        .and_then(|word| Path::new(word).file_stem())
        .map_or("capture".into(), |stem| stem.to_string_lossy().into())
}

fn short_hash(path: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_mmap_rayon(path).map_err(|cause| Error::unreadable(path, &cause))?;
    Ok(hasher.finalize().to_hex()[..32].into())
}

/// A capture that is being written. It takes its place only when it is whole, and only its owner can enter it.
pub(crate) struct Draft {
    folder: TempDir,
    target: PathBuf,
}

impl Draft {
    pub(super) fn new(target: &Path) -> Result<Self> {
        let parent = &files::current_folder()?.join(files::folder_of(target));
        files::create_folder(parent)?;
        let folder = tempfile::Builder::new().permissions(files::private()).tempdir_in(parent);
        let folder = folder.map_err(|cause| Error::unwritable(parent, &cause))?;
        process::remove_if_killed(folder.path());
        Ok(Self { folder, target: target.into() })
    }

    /// For launches that are replayed from where they are, and go with it.
    pub fn temporary(folder: TempDir) -> Self {
        Self { target: folder.path().into(), folder }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(self.folder.path()).into_iter().flatten().flatten()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.entries().filter_map(|entry| entry.metadata().ok()).map(|about| about.len()).sum()
    }

    /// Has `write` fill a new file, and gives that file's name.
    pub(super) fn add(&self, ending: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<String> {
        let unwritable = |cause| Error::unwritable(&self.target, &cause);
        let file = NamedTempFile::new_in(self.folder.path()).map_err(unwritable)?;
        write(file.path())?;
        let name = format!("{}.{ending}", short_hash(file.path())?);
        file.persist(self.folder.path().join(&name)).map_err(|failure| unwritable(failure.error))?;
        Ok(name)
    }

    pub(super) fn finish(self, contents: Contents) -> Result<Capture> {
        // A launch that was given up halfway has left some.
        let used = contents.files();
        let unused =
            self.entries().filter(|entry| !used.iter().any(|name| entry.file_name() == name.as_str()));
        unused.for_each(|entry| drop(fs::remove_file(entry.path())));
        files::write(
            &self.folder.path().join(CAPTURE_INDEX),
            format!("{:#}\n", serde_json::json!(contents)),
        )?;
        fs::rename(self.folder.path(), &self.target)
            .map_err(|cause| Error::unwritable(&self.target, &cause))?;
        Ok(Capture { folder: self.target, contents })
    }
}
