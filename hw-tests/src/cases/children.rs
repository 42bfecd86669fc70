//! An application that forks, or runs other programs, in the middle of an epoch.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::harness::process::tie_to_parent;
use crate::harness::{Case, Issue, Job, Outcome, at, case, noise};

pub(super) const CASES: &[Case] = &[case!(fork_and_exec).owns_process()];

const LEN: usize = 256 << 10;

/// After a fork the parent's first store gets it new pages, which an adapter must follow.
fn fork_and_exec(job: &Job) -> Outcome {
    let window = job.window(LEN)?;
    let (data, right) = (window.zeroed(LEN), at(job.right(), 0));
    window.passive(|| {
        window.put(data, right)?;
        let mut command = Command::new("cat");
        // Without a hook, `spawn` would not fork.
        tie_to_parent(&mut command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.as_mut().expect("a pipe").write_all(b"x")?;
        child.stdout.as_mut().expect("a pipe").read_exact(&mut [0])?;
        for file in std::fs::read_dir(format!("/proc/{}/fd", child.id()))? {
            let name = file?.path().read_link()?;
            let is_window = name.to_string_lossy().contains("memfd:rma");
            job.check(!is_window, "the child to inherit no shared memory");
        }
        job.check(child.wait()?.success(), "the child to succeed");

        window.flush_all()?;
        job.team.barrier()?;
        window.local().fill(1);
        data.write(&noise(job.rank, LEN));
        job.team.barrier()?;
        window.put(data, right)?;
        Ok(())
    })?;
    job.check_all("the window", &window.local().read(), &noise(job.left(), LEN));
    window.free()
}
