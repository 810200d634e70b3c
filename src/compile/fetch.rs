//! Installing NVIDIA's compiler packages from PyPI into the cache folder.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Toolkit, find};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{self, Limits};
use crate::target::ToolkitVersion;
use crate::text::tail;

/// PyPI has no nvcc before this. Its programs run under every later driver.
const FIRST_ON_PYPI: ToolkitVersion = ToolkitVersion::new(13, 0);
const NEXT_MAJOR: ToolkitVersion = ToolkitVersion::new(14, 0);
const DOWNLOAD_TIME: Duration = Duration::from_secs(3600);

impl Toolkit {
    /// Installs a 13.x release from PyPI into the user's cache folder, unless it is there already.
    /// This needs pip, and about 500 MB.
    pub fn fetch(release: ToolkitVersion) -> Result<Self> {
        Self::fetch_for(Some(release), None, &CancelToken::new(), |_| {})
    }

    /// Installs `wanted`, or else the newest release that `driver` supports. `announce` hears of
    /// the folder before anything is downloaded.
    pub(crate) fn fetch_for(
        wanted: Option<ToolkitVersion>,
        driver: Option<ToolkitVersion>,
        cancel: &CancelToken,
        announce: impl FnOnce(&Path),
    ) -> Result<Self> {
        let (oldest, below) = releases(wanted, driver)?;
        let home = find::fetched_folder()?;
        files::create_folder(&home)?;
        let lock_path = home.join("lock");
        let lock = File::create(&lock_path).map_err(|cause| Error::unwritable(&lock_path, &cause))?;
        let _turn = files::lock(&lock, cancel, || {})?;
        let has_nvrtc = |root: &Path| !find::newest_first(&root.join("lib"), "libnvrtc.so.").is_empty();
        let mut suitable = find::fetched().into_iter().filter(|(it, _)| (oldest..below).contains(it));
        if let Some((_, nvcc)) = suitable.find(|(_, nvcc)| nvcc.ancestors().nth(2).is_some_and(has_nvrtc)) {
            return Self::at(nvcc).inspect(link_nvvm);
        }

        announce(&home);
        let staging = files::scratch_folder(&home)?;
        let requirement = format!("cuda-toolkit[nvcc,crt,nvvm,cudart,cccl,nvrtc]>={oldest},<{below}");
        pip_install(&requirement, staging.path(), cancel)?;
        let Some(nvcc) = find::in_packages(staging.path()).into_iter().next() else {
            return Err(Error::failed("pip installed the CUDA packages, but they hold no nvcc"));
        };
        let target = home.join(format!("cuda-{}", Self::at(&nvcc)?.version()));
        // Whatever is there lacks nvcc or NVRTC, or it would have been found above.
        let _ = fs::remove_dir_all(&target);
        fs::rename(staging.path(), &target).map_err(|cause| Error::unwritable(&target, &cause))?;
        Self::at(target.join(nvcc.strip_prefix(staging.path()).unwrap_or(&nvcc))).inspect(link_nvvm)
    }
}

/// Makes -dlto work. If this fails, a build that needs it says how to mend it.
fn link_nvvm(toolkit: &Toolkit) {
    if let Some([_, wanted]) = toolkit.misplaced_nvvm() {
        let link = |()| std::os::unix::fs::symlink("../../lib/libnvvm.so.4", &wanted);
        let _ = fs::create_dir_all(files::folder_of(&wanted)).and_then(link);
    }
}

/// The releases that may be installed: from the first, to below the second.
fn releases(
    wanted: Option<ToolkitVersion>,
    driver: Option<ToolkitVersion>,
) -> Result<(ToolkitVersion, ToolkitVersion)> {
    let conda =
        |release: ToolkitVersion| format!("`conda install -c conda-forge cuda-nvcc cuda-version={release}`");
    if let Some(driver) = driver.filter(|driver| *driver < FIRST_ON_PYPI) {
        let why = format!("the driver supports CUDA {driver}, and PyPI has nvcc only from {FIRST_ON_PYPI}");
        let archive = "developer.nvidia.com/cuda-toolkit-archive";
        return Err(Error::failed(why)
            .note(format!("install CUDA {driver} from {archive}, or with {}", conda(driver)))
            .note("or update the driver to release 580 or later"));
    }
    match (wanted, driver) {
        (Some(wanted), _) if wanted < FIRST_ON_PYPI => {
            Err(Error::input(format!("PyPI has nvcc only from CUDA {FIRST_ON_PYPI}"))
                .note(format!("install {wanted} with {}", conda(wanted))))
        }
        (Some(wanted), _) => Ok((wanted, wanted.next_minor())),
        (None, driver) => Ok((FIRST_ON_PYPI, driver.unwrap_or(FIRST_ON_PYPI).next_minor().min(NEXT_MAJOR))),
    }
}

fn pip_install(requirement: &str, target: &Path, cancel: &CancelToken) -> Result<()> {
    // pip runs in the empty target, since `python3 -m` imports from the current folder.
    let pip = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(target);
        command
    };
    let works = |words: &&[&str]| {
        process::run(pip(words).arg("--version"), &Limits::brief()).is_ok_and(|output| output.succeeded())
    };
    let words = [&["python3", "-m", "pip"][..], &["pip3"], &["pip"]].into_iter().find(works);
    let mut command = pip(words.ok_or_else(|| {
        Error::failed("fetching the compiler needs pip, and none was found")
            .note("install it, as with `apt install python3-pip`")
    })?);
    command.args(["install", "--quiet", "--no-input", "--only-binary=:all:", "--target"]).arg(target);
    command.arg(requirement).env("PIP_USER", "0").env("PIP_REQUIRE_VIRTUALENV", "0");
    let output = process::run(&mut command, &Limits::new(DOWNLOAD_TIME, cancel))?;
    if !output.succeeded() {
        return Err(Error::failed(format!("pip could not install {requirement}: it {}", output.end))
            .note(tail(&output.text(), 6)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(wanted: &str, driver: &str) -> Result<String> {
        releases(wanted.parse().ok(), driver.parse().ok()).map(|(oldest, below)| format!("{oldest}..{below}"))
    }

    #[test]
    fn the_release_follows_the_driver() {
        for (wanted, driver, expected) in [
            ("", "", "13.0..13.1"),
            ("", "13.2", "13.0..13.3"),
            ("", "14.1", "13.0..14.0"),
            ("13.3", "13.0", "13.3..13.4"),
        ] {
            assert_eq!(range(wanted, driver).unwrap(), expected);
        }
    }

    #[test]
    fn an_old_driver_or_release_is_told_what_to_install() {
        assert!(range("", "12.4").unwrap_err().to_string().contains("cuda-version=12.4"));
        assert!(range("12.9", "").unwrap_err().to_string().contains("cuda-version=12.9"));
    }
}
