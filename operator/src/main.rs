fn main() -> std::process::ExitCode {
    weir_operator::main()
}
