//! The `tune` command.

fn main() -> std::process::ExitCode {
    warptune::cli::main()
}
