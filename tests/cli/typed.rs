//! Parameters, constraints and files as people type and save them.

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox, host_program};

const KERNEL: &str = "#ifndef N\n#define N 1\n#endif\n__global__ void k(int* out, int n) {\n#pragma unroll 2\nwhile (n--) out[n] += out[n + 1] * N;\n}\n";

/// Every value of `name` that the space allows, in the order of their JSON.
#[track_caller]
fn allowed(run: Ran, name: &str) -> String {
    let value = |line: &str| serde_json::from_str::<Value>(line).unwrap()[name].to_string();
    let mut values: Vec<String> = run.ok().stdout.lines().map(value).collect();
    values.sort();
    values.join(" ")
}

fn sample(sandbox: &Sandbox, list: &str) -> Ran {
    sandbox.tune(&format!("search --sample 99 --param {}", shlex::try_quote(&format!("N={list}")).unwrap()))
}

fn utf16(text: &str, mark: &str) -> Vec<u8> {
    format!("{mark}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn nvcc_s_options_can_be_typed_as_they_are() {
    let sandbox = Sandbox::new();
    let check = r#"static_assert(__cplusplus > 201703L && HOST == 7);
        #if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900 || !defined(__CUDACC_RDC__)
        #error an option was lost
        #endif"#;
    sandbox.write("app.cu", host_program(check)).write("k.cu", KERNEL);
    let options = "-O2 -g -std=c++20 -Xcompiler -DHOST=7 --use_fast_math -lineinfo -rdc=true -L tmp -lm";
    sandbox
        .tune(&format!("run {options} -gencode arch=compute_90,code=sm_90 app.cu --compile-only -oprogram"))
        .ok();
    sandbox.run(sandbox.path("program"), "").ok().prints("Test passed");

    let run =
        sandbox.tune("-g k.cu -O3 -arch=sm_80 -lm -j1 --controls none --param N=2,3 -o k.bin --json").ok();
    let replay = run.json()["commands"]["replay"].as_str().unwrap().to_owned();
    assert!(replay.contains("--nvcc-options '-g -O3 -lm' --arch sm_80"), "{replay}");
    let run = sandbox
        .tune("export k.bin -g -O3 -lm -arch sm_80 --arch sm_80 --out-dir tuned")
        .ok()
        .prints("-g -O3 -lm");
    assert!(!run.stderr.contains("other conditions"), "{run:?}");
}

#[test]
fn other_words_that_are_out_of_place_name_the_option_for_them() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", KERNEL);
    for (line, advice) in [
        ("k.cu -- 2", "tune k.cu --exec-args 2"),
        ("k.cu --json -- -n 'a b' in.json", "tune k.cu --json --exec-args \"-n 'a b' in.json\""),
        ("k.cu 1024 8 --json", "tune k.cu --exec-args '1024 8' --json"),
        ("-- k.cu 2", "--exec-args 2"),
        ("run k.cu 2", "tune run k.cu --exec-args 2"),
        ("-- gone.json", "cannot read gone.json"),
        ("k.cu -- gone.cu", "cannot read gone.cu"),
        ("k.cu --resource-usage", "--nvcc-options --resource-usage"),
        ("k.cu -size=1024", "--exec-args"),
        ("k.cu -n 5", "--exec-args"),
        ("k.cu -arch=sm_80 --arch=sm_90", "several architectures: sm_80, sm_90"),
        ("run k.cu -v", "--nvcc-options -v"),
        ("k.cu --generatons 2", "--generations"),
        ("k.cu -Xcompiler", "needs a value"),
        ("k.cu -g H1000", "H1000"),
        ("k.cu -arch=all", "--arch"),
        ("k.cu -gencode=arch=compute_80,code=sm_80 -arch=sm_90", "several architectures: sm_80, sm_90"),
        ("k.cu --param N=1 N=2 N=3", "no spaces or braces"),
        ("search --param N=1, 2, 3 -- echo", "no spaces or braces"),
    ] {
        sandbox.tune(line).refuses(advice);
    }
}

#[test]
fn constraints_are_read_as_python_reads_them() {
    let sandbox = Sandbox::new();
    for (constraint, values) in [
        ("A // 4 == 1", "4 5 6 7"),
        ("-A // 4 == -1", "1 2 3 4"),
        ("A ** 2 <= 9", "1 2 3"),
        ("-2 ** A < -200", "8 9"),
        ("A in [2, 8]", "2 8"),
        ("A not in (1, 2, 3) and A * 2 in {4, 8, 10}", "4 5"),
        ("A in range(1, 9, 4)", "1 5"),
        ("min(A, 5, 6) == 5 and abs(A - 7) < 2", "6 7 8"),
        ("(A < 3 if T in ['x'] else False) == True", "1 2"),
    ] {
        let space = json!({"parameters": {"A": {"range": [1, 9]}, "T": ["x"]}, "constraints": [constraint]});
        let run =
            sandbox.write("space.json", space.to_string()).tune("search --space space.json --sample 99");
        assert_eq!(allowed(run, "A"), values, "{constraint}");
    }
}

#[test]
fn a_list_gives_the_values_that_were_meant() {
    let sandbox = Sandbox::new();
    for list in [
        "[1,2,3]",
        "{1, 2, 3}",
        "(1,2,3,)",
        "[1..3]",
        "range(1,4)",
        "list(range(3, 0, -1))",
        "1, range(2, 4)",
    ] {
        assert_eq!(allowed(sample(&sandbox, list), "N"), "1 2 3", "{list}");
    }
    assert_eq!(allowed(sample(&sandbox, r#"['1:8', "a,b", -1]"#), "N"), r#""1:8" "a,b" -1"#);
    assert_eq!(allowed(sample(&sandbox, "4:3,16:9"), "N"), r#""16:9" "4:3""#);
    for text in [
        "unsigned int",
        "1e-3",
        "std::uint32_t",
        "2024-01-15",
        "2024-12",
        "2024/11/15",
        "1/2",
        "64K",
        "<a.h>",
        "host:80",
        "10.0.0.1:80",
        "[a-z]",
        "f(x)",
        r#"{"a":1}"#,
    ] {
        assert_eq!(allowed(sample(&sandbox, text), "N"), json!(text).to_string());
    }
    for list in [
        "1;2;3",
        "float;int",
        "1 2 3",
        "[1 2 3]",
        "1:8",
        "0:64:8",
        "64-256",
        "0.1-0.5",
        "1-4,8",
        "1|2",
        "1/2/4",
        "64K-256K",
        "0x10-0x40",
        "1->8",
        "1to8",
        "32,64,...,256",
    ] {
        sample(&sandbox, list).refuses("separate values with commas");
    }
    sample(&sandbox, "<1,2,3>").refuses("between < and >");
    for list in ["[1,2", "1,2]", "(1,2),(3,4)", "linspace(0,1,5)", "[i for i in range(3)]", "array<int,4>"] {
        sample(&sandbox, list).refuses("at most one pair of brackets");
    }
}

#[test]
fn a_source_declares_its_space_in_any_comment_and_with_any_line_ends() {
    let sandbox = Sandbox::new();
    let source = "/*\n * Tune: adjust N for your GPU.\n */\n/* tune: N = [2, 4, 5, 8] */\n// tune: require N // 4 == 1 // why\n#include \"k.h\"\n";
    sandbox.write("k.cu", source.replace('\n', "\r")).write("k.h", KERNEL.replace('\n', "\r"));
    let job = r#"{"source": "k.cu", "kernel": "k", "arguments": [], "grid": 1, "block": 1, /* none */}"#;
    sandbox.write("k.json", job);
    for (file, run) in [("k.cu", "program"), ("k.json", "job")] {
        sandbox
            .tune(&format!("{file} --arch 90 --generations 1 --pool-size 2 --run-dir {run}"))
            .ok()
            .says("N, 1 loop");
        assert!(
            sandbox.trials(run).iter().all(|trial| [4, 5].contains(&trial["params"]["N"].as_i64().unwrap()))
        );
    }
    for (lines, cause) in [
        ("/**\n * tune: N = 1:8\n */", "k.cu:2: the parameter N has the value `1:8`"),
        ("/* tune: N = 1, 2,\n   4, 8 */", "k.cu:2: `4, 8` would be ignored"),
        ("// tune: N = 1, 2\n// tune: require N <= 8 // 4", "could divide or start a comment"),
    ] {
        sandbox.write("k.cu", format!("{lines}\n{KERNEL}")).tune("k.json --arch 90").refuses(cause);
    }
}

#[test]
fn json_may_have_comments_and_trailing_commas() {
    let sandbox = Sandbox::new();
    let space =
        "// sizes\r{\"parameters\": {\"N\": [1, /* two\r */ 2,],}, \"constraints\": [\"N // 1 > 0\"]}";
    for bytes in [space.into(), utf16(space, "\u{feff}")] {
        assert_eq!(
            allowed(sandbox.write("s.json", bytes).tune("search --space s.json --sample 9"), "N"),
            "1 2"
        );
    }
    sandbox.write("base.json", "{\"N\": 2, // as shipped\n}").write("start.json", "[{\"N\": 1}, /* more */]");
    sandbox
        .tune("search --space s.json --baseline base.json --start-from start.json --run-dir run -- echo {N}")
        .ok();
    assert_eq!(sandbox.trials("run")[0]["params"]["N"], 2);
    sandbox
        .write("s.json", "{\n# sizes\n}")
        .tune("search --space s.json --sample 1")
        .refuses("line 2")
        .says("# sizes");
}

#[test]
fn a_source_or_header_in_utf_16_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.cu", utf16(KERNEL, "\u{feff}")).write("bare.h", utf16(KERNEL, ""));
    sandbox.write("wide.h", utf16("int a;\n", "\u{feff}"));
    for (name, header) in [("a", "wide.h"), ("b", "bare.h")] {
        sandbox.write(&format!("{name}.cu"), format!("#include \"{header}\"\n{KERNEL}"));
    }
    for (source, named) in [("wide.cu", "wide.cu"), ("a.cu", "wide.h"), ("b.cu", "bare.h")] {
        let job = json!({"source": source, "kernel": "k", "arguments": [], "grid": 1, "block": 1});
        sandbox.write("job.json", job.to_string());
        for line in [source, &format!("run --compile-only {source}"), "job.json"] {
            sandbox
                .tune(&format!("{line} --arch 90"))
                .refuses(&format!("{named} seems to be saved as UTF-16"));
        }
    }
    sandbox.write("k.cu", format!("#ifdef _WIN32\n#include \"wide.h\"\n#endif\n{KERNEL}"));
    sandbox.tune("k.cu --arch 90 --benchmark-only").ok();
}

#[test]
fn no_two_columns_of_the_table_have_one_name() {
    let sandbox = Sandbox::new();
    let names = ["trial", "seconds", "score:score", "param:trial", "registers", "N"];
    let parameters = names.map(|name| format!("--param {name}=7")).join(" ");
    sandbox.tune(&format!("search {parameters} --run-dir run -- echo 1")).ok();
    let own = "search,trial,at,seconds,score:score,invalid,detail";
    let header = format!("{own},param:param:trial,param:seconds,param:score:score,param:trial,registers,N");
    assert_eq!(sandbox.read("run/trials.csv").lines().next(), Some(&*header));
}
