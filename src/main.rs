fn main() -> std::process::ExitCode {
    etcd_warden::main()
}
