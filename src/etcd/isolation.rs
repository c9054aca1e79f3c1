//! Keeps a child off the network, without any privilege.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use tokio::process::Command;

/// The child can open no IP socket. Where the kernel refuses the filter, it starts only if that is not `required`.
pub fn deny_the_network(command: &mut Command, required: bool) -> Result<()> {
    let is_of = |family: libc::c_int| {
        SeccompRule::new(vec![SeccompCondition::new(
            0,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            family.unsigned_abs().into(),
        )?])
    };
    let rules = BTreeMap::from([(libc::SYS_socket, vec![is_of(libc::AF_INET)?, is_of(libc::AF_INET6)?])]);
    let refusal = SeccompAction::Errno(libc::EAFNOSUPPORT.unsigned_abs());
    let filter: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()?;
    let apply = move || match seccompiler::apply_filter(&filter) {
        Err(_) if required => Err(io::Error::last_os_error()),
        _ => Ok(()),
    };
    // SAFETY: between fork and exec, `apply` makes two system calls and neither allocates nor takes a lock.
    unsafe { command.pre_exec(apply) };
    Ok(())
}
