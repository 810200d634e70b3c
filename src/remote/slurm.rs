//! The `srun` that starts one worker.

use std::process::Command;

use crate::text::regex;

/// Slurm's own default is one, on which candidates would compile in turn.
const CPUS_TO_COMPILE: usize = 4;

/// With our options around the user's `own`. Of two alike, the later holds. `variable` reads the environment.
pub(super) fn srun(
    own: &[String],
    workers: usize,
    compiles: bool,
    variable: impl Fn(&str) -> Option<String>,
) -> Command {
    let has = |pattern: &regex::Regex| own.iter().any(|word| pattern.is_match(word));
    let mut srun = Command::new("srun");
    // A batch job with `--export=NONE` hands that on to its steps, which then have no PATH.
    srun.args(["--ntasks=1", "--nodes=1", "--unbuffered", "--job-name=warptune", "--export=ALL"]);
    let is_step = variable("SLURM_JOB_ID").is_some() || has(regex!("^--jobid"));
    if is_step {
        // Or the first worker would hold all the memory and GPUs of its node, and the others would wait.
        srun.args((!has(regex!("^--mem(?:$|=|-per-)"))).then_some("--mem=0"));
        srun.env_remove("SLURM_GPUS").env_remove("SLURM_GPUS_PER_NODE").env_remove("SLURM_GPUS_PER_TASK");
    }

    let names_cpus = has(regex!("^(?:-c|--cpus-per-|--tres-per-task=.*cpu)"))
        || ["SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU"].into_iter().any(|name| variable(name).is_some());
    let cpus = match is_step {
        true => variable("SLURM_JOB_CPUS_PER_NODE").and_then(|nodes| share(&nodes, workers)),
        false => (compiles && !has(regex!("^--(?:exclusive|mincpus)"))).then_some(CPUS_TO_COMPILE),
    };
    // The same holds for CPUs, but with no count of them `--exact` would leave a worker one.
    srun.args((is_step && (names_cpus || cpus.is_some())).then_some("--exact"));
    srun.args(cpus.filter(|_| !names_cpus).map(|cpus| format!("--cpus-per-task={cpus}")));
    srun.args(own);

    let listed = resources(own);
    let gpu = regex!("(?:^|,)(?:gres[:/])?(?:gpu|mps|shard|none)(?:$|[:,=])");
    let names_gpus =
        has(regex!("^(?:--gpus|-G|--tres-per-task=.*gpu)")) || listed.is_some_and(|list| gpu.is_match(list));
    // Only the last `--gres` counts, so the GPU joins the user's list.
    let gres = listed.map_or("--gres=gpu:1".into(), |list| format!("--gres={list},gpu:1"));
    srun.args((!names_gpus).then_some(gres));
    srun
}

/// The value of the last `--gres`.
fn resources(own: &[String]) -> Option<&str> {
    own.iter().enumerate().rev().find_map(|(place, word)| match word.as_str() {
        "--gres" => own.get(place + 1).map(String::as_str),
        word => word.strip_prefix("--gres="),
    })
}

/// The CPUs that each of the workers can have, of an allocation such as `72(x2),36`.
fn share(nodes: &str, workers: usize) -> Option<usize> {
    let kinds = nodes.split(',').map(|kind| {
        let (cpus, nodes) = kind.trim_end_matches(')').split_once("(x").unwrap_or((kind, "1"));
        cpus.parse::<usize>().ok().zip(nodes.parse::<usize>().ok())
    });
    let (cpus, nodes): (Vec<_>, Vec<_>) = kinds.collect::<Option<_>>()?;
    let nodes = nodes.into_iter().fold(0, usize::saturating_add).max(1);
    Some((cpus.into_iter().min()? / workers.div_ceil(nodes).max(1)).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_exact_only_with_a_count_of_cpus() {
        let options = |own: &str, cpus: Option<&str>| {
            let own: Vec<String> = own.split(' ').map(Into::into).collect();
            let variable = |name: &str| cpus.filter(|_| name == "SLURM_JOB_CPUS_PER_NODE").map(Into::into);
            crate::text::shell_line(srun(&own, 2, true, variable).get_args())
        };
        assert!(!options("--jobid=7", None).contains("--exact"));
        assert!(options("--jobid=7 -c8", None).contains("--exact"));
        let shared = options("--jobid=7", Some("16"));
        assert!(shared.contains("--exact") && shared.contains("--cpus-per-task=8"), "{shared}");
    }

    #[test]
    fn an_allocation_is_shared_out_node_by_node() {
        let shares =
            [("8", 1), ("8", 3), ("72(x2),36", 6), ("2", 9)].map(|(nodes, workers)| share(nodes, workers));
        assert_eq!(shares, [8, 2, 18, 1].map(Some));
        assert_eq!(share("many", 1), None);
    }
}
