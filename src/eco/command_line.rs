//! ECO's command line, `-config FILE [-log-level LEVEL]`, which means `run`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// Any other command line is given back as it is.
pub fn translate_command_line(arguments: Vec<OsString>) -> Vec<OsString> {
    as_run(&arguments).unwrap_or(arguments)
}

/// As in Go, a flag has one dash or two, and its value follows it or an `=`.
fn as_run(arguments: &[OsString]) -> Option<Vec<OsString>> {
    let (program, flags) = arguments.split_first().filter(|(_, flags)| !flags.is_empty())?;
    let (mut run, mut flags) = (vec![program.clone(), "run".into()], flags.iter());
    while let Some(flag) = flags.next() {
        let flag = flag.as_bytes().strip_prefix(b"-")?;
        let mut parts = flag.strip_prefix(b"-").unwrap_or(flag).splitn(2, |byte| *byte == b'=');
        let name = parts.next()?;
        let value = parts.next().or_else(|| flags.next().map(|value| value.as_bytes()))?;
        let (name, value): (&[u8], &[u8]) = match (name, value.to_ascii_lowercase().as_slice()) {
            (b"config", _) => (b"--config=", value),
            (b"log-level", b"warning") => (b"--log-level=", b"warn"),
            (b"log-level", b"fatal" | b"panic") => (b"--log-level=", b"error"),
            (b"log-level", _) => (b"--log-level=", value),
            _ => return None,
        };
        run.push(std::ffi::OsStr::from_bytes(&[name, value].concat()).to_owned());
    }
    // With a level alone, nothing says that a supervisor is wanted.
    run.iter().any(|argument| argument.as_bytes().starts_with(b"--config=")).then_some(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> String {
        translate_command_line(line.split(' ').map(OsString::from).collect()).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn ecos_flags_mean_run() {
        assert_eq!(translated("operator -config /eco.yaml"), "operator run --config=/eco.yaml");
        assert_eq!(translated("op -log-level WARNING --config=/a=b"), "op run --log-level=warn --config=/a=b");
        assert_eq!(translated("op -config=/a -log-level=debug"), "op run --config=/a --log-level=debug");
    }

    #[test]
    fn every_other_call_is_left_alone() {
        for line in
            ["op", "op --help", "op -V", "op --log-level debug", "op --log-level debug status", "op run --config a"]
        {
            assert_eq!(translated(line), line);
        }
    }
}
