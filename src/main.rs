fn main() -> std::process::ExitCode {
    configure_helper::cli::main()
}
