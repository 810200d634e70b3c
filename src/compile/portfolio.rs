//! Lists of controls that have won on other programs, which a search tries first.
//!
//! They come from the winners of HeCBench's chacha20, tissue, attentionMultiHead and laplace3d, and from none of the programs
//! on which gains are benchmarked as the open set.

use crate::controls::{Control, Setting, Site};
use crate::space::Value;

/// A deep unroll gained only together with the registers to hold it.
const UNROLLS_AND_REGISTERS: [(i64, i64); 3] = [(8, 80), (16, 128), (32, 168)];
/// Each list with a loop in it runs the front end, so only the likeliest loops get those.
const MOST_LOOPS: usize = 3;
const LOOKAHEADS: [i64; 2] = [2, 8];

/// Those that suit these `sites`. A control in them may be one that the search is not offered.
pub(super) fn portfolio(sites: &[Site]) -> Vec<Vec<Control>> {
    let set = |site: &Site, value: i64| Control::at(site, &Value::from(value));
    let everywhere = |setting: &str, value| {
        Vec::from_iter(sites.iter().filter(|it| it.setting.to_string() == setting).map(|it| set(it, value)))
    };
    let mut loops = Vec::from_iter(sites.iter().filter(|site| site.setting == Setting::Unroll));
    loops.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let unrolled = |site| {
        UNROLLS_AND_REGISTERS
            .map(|(factor, registers)| [vec![set(site, factor)], everywhere("registers", registers)].concat())
    };
    let prefetched = LOOKAHEADS.map(|distance| everywhere("lookahead", distance));
    prefetched.into_iter().chain(loops.into_iter().take(MOST_LOOPS).flat_map(unrolled)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Arch;

    #[test]
    fn the_likeliest_loop_is_unrolled_first_and_given_registers() {
        let site = |setting: &str, name, weight| Site {
            weight,
            ..Site::new(setting.to_owned().try_into().unwrap(), name, Arch::DEFAULT)
        };
        let loops = [("outer", 1.0), ("inner", 4.0), ("a", 0.5), ("b", 0.1)]
            .map(|(name, it)| site("unroll", name, it));
        let lists =
            portfolio(&[&loops[..], &[site("registers", "k", 1.0), site("lookahead", "k", 1.0)]].concat());
        let words =
            |list: &[Control]| Vec::from_iter(list.iter().map(|it| format!("{}={}", it.name(), it.value())));
        assert_eq!(words(&lists[0]), ["lookahead:k=2"]);
        assert_eq!(words(&lists[3]), ["unroll:inner=16", "registers:k=128"]);
        assert!(lists.len() == 11 && lists.concat().iter().all(|it| it.name() != "unroll:b"));
    }
}
