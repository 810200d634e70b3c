//! Which shapes of launch count towards a gain.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::artifact::Shape;
use crate::error::{Error, Result};
use crate::text::{excerpt, extents, list};

/// A shape, with nothing for each size that may be any.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShapePattern([Option<u64>; 7]);

/// With no pattern, every launch counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CountedShapes(pub Vec<ShapePattern>);

impl FromStr for ShapePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = |word: &str| match word.trim() {
            "*" => Some(None),
            number => number.parse().ok().map(Some),
        };
        let extents = |part: &str| {
            let mut sizes: Vec<Option<u64>> = part.split(['x', 'X', '×']).map(size).collect::<Option<_>>()?;
            sizes.resize(sizes.len().max(3), if sizes == [None] { None } else { Some(1) });
            Some(sizes).filter(|sizes| sizes.len() == 3 && !sizes.contains(&Some(0)))
        };
        let read = |grid, block, shared| {
            [extents(grid)?, extents(block)?, vec![size(shared)?]].concat().try_into().ok()
        };
        let sizes = match Vec::from_iter(text.trim_matches([' ', '<', '>']).split(','))[..] {
            [grid, block] => read(grid, block, "*"),
            [grid, block, shared] => read(grid, block, shared),
            _ => None,
        };
        sizes
            .map(Self)
            .ok_or_else(|| "write a grid and a block, as in 4096,256 or 64x64,16x16, with * for any".into())
    }
}

impl fmt::Display for ShapePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.0.map(|size| size.map_or("*".into(), |it| it.to_string()));
        write!(f, "{},{},{}", sizes[..3].join("x"), sizes[3..6].join("x"), sizes[6])
    }
}

impl ShapePattern {
    fn matches(&self, shape: &Shape) -> bool {
        self.0.iter().zip(shape).all(|(wanted, size)| wanted.is_none_or(|it| it == *size))
    }
}

impl CountedShapes {
    pub fn are_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, shape: &Shape) -> bool {
        self.are_all() || self.0.iter().any(|pattern| pattern.matches(shape))
    }

    /// Fails unless one of the shapes that were `seen` counts.
    pub fn check<'s>(&self, seen: impl Iterator<Item = &'s Shape> + Clone) -> Result<()> {
        if self.are_all() || seen.clone().any(|shape| self.has(shape)) {
            return Ok(());
        }
        let shapes = list(indexmap::IndexSet::<&Shape>::from_iter(seen).into_iter().map(describe_shape));
        Err(Error::input("no launch has a shape that --shape names")
            .note(excerpt(&format!("there are {shapes}"))))
    }
}

/// As a launch is written in CUDA C++.
pub(crate) fn describe_shape(shape: &Shape) -> String {
    let shared = if shape[6] > 0 { format!(", {}", shape[6]) } else { String::new() };
    format!("<<<{}, {}{shared}>>>", extents(&shape[..3]), extents(&shape[3..6]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_is_matched_as_it_is_printed_or_with_stars() {
        let shape = [64, 32, 1, 256, 1, 1, 48];
        let matches = |text: &str| text.parse::<ShapePattern>().map(|it| it.matches(&shape)).ok();
        for text in [&*describe_shape(&shape), "*,256", " 64 x *, 256x1x1", "64X32,*,48"] {
            assert_eq!(matches(text), Some(true), "{text}");
            assert_eq!(
                text.parse::<ShapePattern>().unwrap().to_string().parse(),
                text.parse::<ShapePattern>()
            );
        }
        assert_eq!(["64,256", "*,128", "*,256,0"].map(matches), [Some(false); 3]);
        assert_eq!(["256", "", "1x1x1x1,2", "0,32", "8,-1", "1,2,3,4"].map(matches), [None; 6]);
    }
}
