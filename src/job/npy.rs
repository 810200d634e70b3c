//! Checking a NumPy file, and finding its data.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use npyz::{DType, Endianness, NpyHeader, Order};

use super::DataType;
use crate::error::{Error, Result};
use crate::text::excerpt;

/// A header is a short line, and its parser takes long over a long one.
const MOST_HEADER_BYTES: u64 = 4096;

/// An array that lies in a file just as it would in memory.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub path: PathBuf,
    pub offset: u64,
    pub count: u64,
}

impl Array {
    pub(super) fn open(path: &Path, kind: DataType) -> Result<Self> {
        let unreadable = |cause| Error::unreadable(path, &cause);
        let refuse =
            |what: String, advice: &str| Err(Error::input(format!("{} {what}", path.display())).note(advice));
        if path.to_str().is_none_or(|name| name.contains(char::is_control)) {
            return refuse("has a control character in its name, or is not UTF-8".into(), "rename it");
        }
        let mut file = File::open(path).map_err(unreadable)?;
        let mut start = Vec::new();
        (&file).take(MOST_HEADER_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        let Some((header, offset)) = header(&start) else {
            return refuse("is not a .npy file of plain numbers".into(), "write one array with numpy.save");
        };
        let DType::Plain(stored) = header.dtype() else {
            return refuse("holds records".into(), "save each field as an array of its own");
        };
        let name = format!("{}{}", stored.type_char().to_str(), stored.size_field());
        if !kind.is_stored_as(&name) || stored.endianness() == Endianness::Big {
            let what = format!("holds {}, and the argument's type is {kind}", excerpt(&stored.to_string()));
            return refuse(what, "convert it with astype before saving it");
        }
        let dimensions = header.shape().iter().filter(|length| **length > 1).count();
        if header.order() == Order::Fortran && dimensions > 1 {
            let advice = "save numpy.ascontiguousarray(a) for rows in memory, or a.ravel('F') for columns";
            return refuse("is in Fortran order".into(), advice);
        }
        let count = header.shape().iter().fold(1_u64, |count, length| count.saturating_mul(*length));
        let length = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
        if length.saturating_sub(offset) < count.saturating_mul(kind.size()) {
            return refuse(format!("is cut short: it should hold {count} elements"), "save it again");
        }
        Ok(Self { path: path.into(), offset, count })
    }
}

/// The header and its length. What would make the parser allocate, recurse or overflow is refused first.
fn header(start: &[u8]) -> Option<(NpyHeader, u64)> {
    let length = match *start.strip_prefix(b"\x93NUMPY")? {
        [1, _, low, high, ..] => 10 + usize::from(u16::from_le_bytes([low, high])),
        [_, _, low, high, 0, 0, ..] => 12 + usize::from(u16::from_le_bytes([low, high])),
        _ => return None,
    };
    let text = start.get(..length)?;
    let runs = text.split(|byte| !byte.is_ascii_digit());
    let numbers = runs.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let is_tame = text[10..].iter().filter(|byte| b"([{".contains(byte)).count() <= 8
        && numbers.map(|number: f64| number.max(1.0)).product::<f64>() < 1e18;
    Some((is_tame.then(|| NpyHeader::from_reader(text).ok())??, length as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(header: &str, data: usize, kind: DataType) -> Result<u64, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!("{header}\n");
        let start = [b"\x93NUMPY\x01\0", &(text.len() as u16).to_le_bytes()[..], text.as_bytes()].concat();
        std::fs::write(&file, [start, vec![0; data]].concat()).unwrap();
        Array::open(file.path(), kind).map(|array| array.count).map_err(|error| error.to_string())
    }

    #[test]
    fn each_way_to_be_unusable_is_named() {
        let header = |kind: &str, order: &str, shape: &str| {
            format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': {shape}, }}")
        };
        assert_eq!(open(&header("<f4", "False", "(2, 3)"), 24, DataType::F32), Ok(6));
        assert_eq!(open(&header("<f4", "True", "(1, 3)"), 12, DataType::F32), Ok(3));
        for (header, data, cause) in [
            (header("<f8", "False", "(2,)"), 16, "holds <f8"),
            (header(">f4", "False", "(2,)"), 8, "holds >f4"),
            (header("<f4", "True", "(2, 3)"), 24, "Fortran order"),
            (header("<f4", "False", "(2, 3)"), 23, "cut short"),
            (header("<f4", "False", "(99999999999, 99999999999)"), 0, "not a .npy"),
            ("[".repeat(2000), 0, "not a .npy"),
        ] {
            assert!(open(&header, data, DataType::F32).unwrap_err().contains(cause), "{cause}");
        }
    }
}
