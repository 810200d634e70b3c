//! Builds with every compiler that the tests are given.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::assembler::Assembler;
use super::build::files_ending;
use super::cubin::Fingerprinter;
use super::{
    Arguments, Build, Builder, Compiler, ControlSet, ControlSpace, KernelCompiler, KernelId, Offer, Product,
    Toolkit, Unit, VariantSource,
};
use crate::controls::{Catalog, Control, Setting, Tool};
use crate::ptx::{Layout, instance_name};
use crate::space::{Space, Value};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{self, Limits};

const KERNEL: &str =
    "extern \"C\" __global__ void __launch_bounds__(128) k(const float* in, float* out, int n) {
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += 128) sum += in[i] / 3;
    out[threadIdx.x] = sum;
}
";

const HOUR: Duration = Duration::from_secs(3600);

struct Program {
    folder: TempDir,
    builder: Arc<Builder>,
}

impl Program {
    /// The files that end in .cu or .cpp are its sources.
    fn new(toolkit: &Toolkit, files: &[(&str, &str)], options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let options = Arguments::parse(Tool::Nvcc, options.split_whitespace());
        let unit = |source: &str| Unit {
            folder: folder.path().into(),
            source: source.into(),
            options: options.clone(),
            is_generated: false,
        };
        let sources = files.iter().filter(|(name, _)| !name.ends_with(".h"));
        let units = sources.map(|(name, _)| unit(name)).collect();
        Self { folder, builder: Builder::new(toolkit.clone(), units, Some(options), HOUR).unwrap().into() }
    }

    fn build(&self, controls: &[Control], product: Product) -> Build {
        let built = self.builder.build(controls, product, &CancelToken::new());
        let release = self.builder.toolkit().version();
        built.unwrap_or_else(|failure| panic!("nvcc {release}, {controls:?}: {failure:?}"))
    }
}

fn option(name: &str, value: impl Into<Value>) -> Control {
    Control::Option { name: name.into(), value: value.into() }
}

fn define(name: &str, value: i32) -> Control {
    Control::Macro { name: name.into(), value: value.into() }
}

fn site(setting: &str, site: &str, value: impl Into<Value>) -> Control {
    let setting = setting.to_owned().try_into().unwrap();
    Control::Site { setting, site: site.into(), unit: None, value: value.into() }
}

#[test]
fn every_catalog_value_compiles_for_the_oldest_and_the_newest_architecture() {
    for toolkit in Toolkit::for_tests() {
        let known = toolkit.architectures().unwrap();
        for arch in [known[0], known[known.len() - 1]] {
            let program = Program::new(&toolkit, &[("k.cu", KERNEL)], &arch.gencode());
            let files = [program.folder.path().join("k.cu")];
            let sites = program.builder.sites(&files, &[], |_| true, |_| false, &CancelToken::new()).unwrap();
            let catalog = Catalog::for_release(toolkit.version()).unwrap();
            let offer = Offer { sites, ..Offer::of(|_| true) };
            let space =
                ControlSpace::for_offer(catalog, ControlSet::Aggressive, Space::builder(), offer).unwrap();
            let controls: Vec<&Control> = space.choices().flatten().collect();
            let at_sites = controls.iter().filter(|control| control.site().is_some()).count();
            assert!(arch != known[known.len() - 1] || at_sites >= 43);
            controls.par_iter().for_each(|control| {
                let build = program.build(&[(*control).clone()], Product::DeviceCode);
                assert_eq!(build.missing_sites(), [] as [&Control; 0]);
            });
        }
    }
}

#[test]
fn each_layout_of_a_kernel_assembles() {
    for toolkit in Toolkit::for_tests() {
        let source = [("k.cu", include_str!("../../tests/fixtures/streamed.cu"))];
        let program = Program::new(&toolkit, &source, "-gencode=arch=compute_90,code=sm_90 -lineinfo");
        let kernel = &KernelId { unit: 0, mangled: "_Z5blendPfPKhPK6float2ii".into() };
        let fact = "arg4: b32 == 64".to_owned().try_into().unwrap();
        let build = program
            .build(&[Control::assuming(&instance_name(&kernel.mangled), None, fact)], Product::DeviceCode);
        let source = VariantSource::new(&build, kernel, &[fact]).unwrap().unwrap();
        assert_eq!(source.facts, [fact]);
        Layout::of(&[1001, 1, 1, 96, 1, 1, 0]).coarsened().par_iter().for_each(|layout| {
            assert!(
                source.assemble(&program.builder, layout, &CancelToken::new()).unwrap().is_some(),
                "{layout}"
            );
        });
    }
}

#[test]
fn of_several_architectures_the_one_that_would_run_is_kept_as_it_was_asked_for() {
    for (asked, kept) in [
        ("-arch=all-major", "compute_80,code=sm_80"),
        ("-arch=all", "compute_89,code=sm_89"),
        (
            "-gencode arch=compute_80,code=[sm_80,sm_86] -gencode=arch=compute_90,code=sm_90",
            "compute_80,code=sm_86",
        ),
        ("-arch=compute_75 -code=sm_75,sm_86", "compute_75,code=sm_86"),
    ] {
        let mut arguments = super::Arguments::parse(crate::controls::Tool::Nvcc, asked.split(' '));
        arguments.keep_architecture_for("sm_89".parse().unwrap());
        assert_eq!(arguments.words(), [format!("-gencode=arch={kept}")]);
    }
}

#[test]
fn a_staged_build_has_the_device_code_of_a_plain_one() {
    let files = [
        (
            "main.cu",
            "#include \"sum.h\"\nnamespace { __global__ void k(float* p, int n) { *p = scale(sum<3>(p, n)); } }\nint host();\nint main(int n, char**) { if (n > 5) k<<<1, 1>>>(0, n); return host(); }",
        ),
        (
            "hidden.cu",
            "#include \"sum.h\"\nnamespace { __global__ void only(float* p, int n) { *p = sum<5>(p, n); } }\nstatic auto keep __attribute__((used)) = only;\n#ifdef __CUDACC_RDC__\n__device__ float scale(float x) { return x * 7; }\n#endif",
        ),
        ("host.cpp", "int host() { return STATUS; }"),
        (
            "sum.h",
            "#ifdef __CUDACC_RDC__\n__device__ float scale(float);\n#else\n#define scale\n#endif\ntemplate <int N> __device__ float sum(float* p, int n) { float s = 0; for (int i = 0; i < n; ++i) s += p[i] * N; return s; }",
        ),
    ];
    let controls = [define("STATUS", 42), option("register-usage-level", 8), option("fmad", false)];
    let code_in = |executable: &Path| {
        let (bytes, mut print) = (fs::read(executable).unwrap(), Fingerprinter::default());
        let elves = memchr::memmem::find_iter(&bytes, b"\x7fELF").map(|start| bytes[start..].to_vec());
        elves.filter(|elf| elf[18] == 190).for_each(|cubin| print.add_cubin(&cubin).unwrap());
        (print.code_bytes, print.finish())
    };
    let check = |toolkit: &Toolkit, options: &str| {
        let program = Program::new(toolkit, &files, &format!("-O3 -DSTATUS=0 --no-compress {options}"));
        // The second build takes its host objects from the cache.
        program.build(&controls[..1], Product::Program);
        let staged = program.build(&controls, Product::Program);
        assert_eq!(staged.notes.unstaged, None);
        let run =
            process::run(&mut std::process::Command::new(&staged.executable), &Limits::brief()).unwrap();
        assert_eq!(run.end, process::End::Exited(42));

        let mut plain = program.builder.units()[0].options.clone();
        plain.apply(&controls);
        plain.extend(["--keep", "main.cu", "hidden.cu", "host.cpp"]);
        let limits = Limits::new(HOUR, &CancelToken::new());
        let built = process::run(toolkit.command(&plain).current_dir(program.folder.path()), &limits);
        assert!(built.unwrap().succeeded());
        let (staged, plain) = (code_in(&staged.executable), code_in(&program.folder.path().join("a.out")));
        let release = toolkit.version();
        assert!(staged == plain && staged.0 > 0, "nvcc {release} {options}: {staged:?} {plain:?}");
    };
    let several = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]";
    for toolkit in Toolkit::for_tests() {
        [several, "-arch=sm_90 -rdc=true"].into_par_iter().for_each(|options| check(&toolkit, options));
    }
}

#[test]
fn an_unroll_factor_gives_the_code_of_a_pragma_written_by_hand() {
    let header = "#define DEVICE __device__\n#define WARM(s) for (int z = 0; z < n; ++z) s *= 2;\n#define ROLL _Pragma(\"unroll OLD\")\ntemplate <class T> DEVICE T sum(const T* p, int n) {\n  T s = 0;\n  WARM(s) for (int r = 0; r < n; ++r) PRAGMA for (int i = 0; i < n; ++i) s += p[i * r];\nROLL\n  while (n--) s *= p[n];\n  return s;\n}\ninline void host(int n) { for (;n;) --n; }";
    let source = "#include \"sum.h\"\n__global__ void k(float* p, int n) { *p = sum(p, n); }";
    for toolkit in Toolkit::for_tests() {
        let program = |pragma, old| {
            let header = header.replace("PRAGMA", pragma).replace("OLD", old);
            Program::new(&toolkit, &[("k.cu", source), ("sum.h", &header)], "-arch=sm_90")
        };
        let (unmodified, by_hand) = (program("", "2"), program("\n#pragma unroll 16\n", "8"));
        let files = unmodified.builder.user_files(&CancelToken::new()).unwrap();
        let sites = unmodified.builder.sites(&files, &[], |_| true, |_| false, &CancelToken::new()).unwrap();
        let loops = sites.iter().filter(|site| site.setting == Setting::Unroll);
        let loops: Vec<&str> = loops.map(|site| site.name.as_str()).collect();
        assert_eq!(
            loops,
            ["sum.h:sum:for(int r=0;r<n;++r)", "sum.h:sum:for(int i=0;i<n;++i)", "sum.h:sum:while(n--)"]
        );

        let factors = [site("unroll", loops[1], 16), site("unroll", loops[2], 8)];
        let tuned = unmodified.build(&factors, Product::DeviceCode);
        assert_eq!(tuned.info.device_code, by_hand.build(&[], Product::DeviceCode).info.device_code);
        assert_ne!(tuned.info.device_code, unmodified.build(&[], Product::DeviceCode).info.device_code);
    }
}

#[test]
fn the_assembler_gives_the_code_of_a_full_build_with_one_front_end_for_many() {
    let source = format!("{KERNEL}__global__ void other(int* p) {{ *p = 1; }}\nint main() {{}}");
    let early = [site("unroll", "k.cu:k:for(int i=threadIdx.x;i<n;i+=128)", 8), option("maxrregcount", 48)];
    let late = [
        vec![],
        vec![site("prefetch", "k", "256B")],
        vec![option("opt-level", 1), site("registers", "k", 24), site("lookahead", "k", 2)],
    ];
    for toolkit in Toolkit::for_tests() {
        let program = Program::new(&toolkit, &[("k.cu", &source)], "-arch=sm_90 -Xptxas=-dscm=wt");
        let assembler = Assembler::new(Arc::clone(&program.builder), [0], crate::Arch::DEFAULT);
        let kernels = [0, 1, 2].map(|index| {
            let controls = [&early[..], &late[index]].concat();
            let quick = assembler.build(&controls, 0, &CancelToken::new()).unwrap();
            assert!(index == 0 || quick.info.steps.iter().all(|step| *step == "ptxas"));
            let full = program.build(&controls, Product::Program);
            assert_eq!((quick.info.device_code, full.missing_sites().len()), (full.info.device_code, 0));
            quick.modules().unwrap()[0].kernels.clone()
        });
        assert!(kernels[0]["k"] != kernels[1]["k"] && kernels[0]["_Z5otherPi"] == kernels[1]["_Z5otherPi"]);
    }
}

#[test]
fn a_candidate_has_only_the_kernels_under_test_and_the_same_code_for_them() {
    let source = format!("__global__ void other(int* p) {{ *p = 1; }}\n{KERNEL}");
    let (cancel, kernel) = (CancelToken::new(), KernelId { unit: 0, mangled: "k".into() });
    for toolkit in Toolkit::for_tests() {
        let program = Program::new(&toolkit, &[("k.cu", &source)], "-arch=sm_90");
        let compiler =
            KernelCompiler::new(Arc::clone(&program.builder), vec![kernel.clone()], crate::Arch::DEFAULT);
        let controls = [site("prefetch", "k", "256B")];
        let [whole, tuned] =
            [&[][..], &controls].map(|controls| compiler.compile(controls, 0, &cancel).unwrap());
        let narrow = compiler.narrowed(&whole, &cancel).unwrap().0.compile(&controls, 0, &cancel).unwrap();
        assert_eq!([&tuned, &narrow].map(|build| build.modules().unwrap()[0].kernels.len()), [2, 1]);
        assert!(
            narrow.info.fingerprint == tuned.info.fingerprint
                && tuned.info.fingerprint != whole.info.fingerprint
        );
    }
}

#[test]
fn a_build_knows_the_parameters_of_a_kernel_that_has_a_site_at_one() {
    let source = "__global__ void k(float* p, float x, int n) { *p = p[n] * x; }";
    let program = Program::new(&Toolkit::for_tests()[0], &[("k.cu", source)], "-arch=sm_90");
    let build = |name| program.build(&[site("prefetch", name, "64B")], Product::DeviceCode);
    assert_eq!(json!(build("k:arg0").info.kernel_parameters), json!({"k": ["b64, f32, b32"]}));
    assert_eq!(json!(build("k").info.kernel_parameters), json!({}));
}

#[test]
fn only_the_steps_whose_inputs_changed_are_run() {
    let source = format!("{KERNEL}int main() {{}}");
    let files = [("k.cu", source.as_str()), ("other.cpp", "int f() { return 1; }")];
    let program = Program::new(&Toolkit::for_tests()[0], &files, "-arch=sm_90");
    let steps = |controls: &[Control]| {
        let build = program.build(controls, Product::Program);
        let steps = build.info.steps.iter().map(String::as_str);
        Vec::from_iter(steps.filter(|step| !["fatbinary", "link"].contains(step))).join(" ")
    };
    assert!(steps(&[]).starts_with("preprocess cudafe++ preprocess cicc ptxas host"));
    assert_eq!(steps(&[]), "");
    assert_eq!(steps(&[option("opt-level", 1)]), "ptxas");
    assert_eq!(steps(&[site("prefetch", "k", "256B"), site("registers", "k", 24)]), "ptxas");
    assert_eq!(steps(&[site("unroll", "k.cu:k:for(int i=threadIdx.x;i<n;i+=128)", 8)]), "cicc ptxas");
    assert_eq!(steps(&[define("UNREAD", 1)]), "preprocess preprocess preprocess");
}

#[test]
fn steps_that_are_not_understood_fall_back_to_plain_nvcc() {
    let toolkit = Toolkit::for_tests().remove(0);
    let mut program = Program::new(&toolkit, &[("k.cu", KERNEL)], "-arch=sm_90 -dlto");
    // The PyPI packages cannot finish a link-time optimisation, so this stops at the object.
    program.builder =
        Builder::new(toolkit, program.builder.units().into(), None, Duration::MAX).unwrap().into();
    let build = program.build(&[option("maxrregcount", 32)], Product::Program);
    assert!(build.info.steps == ["nvcc"] && files_ending(&build.notes.units[0].1, "unit0.o").len() == 1);
    assert_ne!(build.info.fingerprint, program.build(&[], Product::Program).info.fingerprint);
    let refused = program.builder.build(&[site("registers", "k", 32)], Product::Program, &CancelToken::new());
    assert!(refused.unwrap_err().invalid().unwrap().to_string().contains("not known here"));
}

#[test]
fn builds_differ_by_what_they_do_and_not_by_what_was_asked() {
    let source = "static __constant__ int table[] = {DATA};
        namespace { __global__ void __launch_bounds__(BOUND) k(int* p) { *p += table[0]; } }
        namespace { __global__ void unbounded(int* p) { *p += 1; } }
        static auto keep __attribute__((used)) = k, also __attribute__((used)) = unbounded;";
    for toolkit in Toolkit::for_tests() {
        for arch in ["90".parse().unwrap(), toolkit.architectures().unwrap().pop().unwrap()] {
            let options = format!("-DDATA=1 -DBOUND=64 {}", arch.gencode());
            let program = Program::new(&toolkit, &[("k.cu", source)], &options);
            let print = |controls: &[Control]| program.build(controls, Product::DeviceCode).info.fingerprint;
            let release = toolkit.version();
            assert_eq!(print(&[]), print(&[option("maxrregcount", 128)]), "nvcc {release}, {arch}");
            for control in [option("def-load-cache", "cg"), define("DATA", 2), define("BOUND", 96)] {
                assert_ne!(print(&[]), print(&[control]));
            }
        }
    }
}
