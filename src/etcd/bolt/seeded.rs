//! What the property tests of etcd's files share: a runner of seeds, random bytes, and random damage.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

/// Runs `case` with each of the first `count` seeds, or with those in `FILE_SEEDS=FROM..TO`. A case that panics or
/// hangs fails the test, which names the seed.
pub fn for_seeds(count: u64, case: fn(&mut Rng)) {
    let seeds = std::env::var("FILE_SEEDS").map_or(0..count, |range| {
        let (from, to) = range.split_once("..").expect("FILE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in seeds {
        let (done, outcome) = mpsc::channel();
        let run = move || {
            case(&mut Rng::with_seed(seed));
            done.send(())
        };
        thread::Builder::new().name(format!("seed {seed}")).spawn(run).unwrap();
        if let Err(error) = outcome.recv_timeout(Duration::from_secs(60)) {
            let verb = if error == RecvTimeoutError::Timeout { "hangs" } else { "fails" };
            panic!("seed {seed} {verb}; to replay it, set FILE_SEEDS={seed}..{}", seed + 1);
        }
    }
}

/// Random bytes, none of them zero. They are cut from a pool, since an unoptimised build is slow to draw each.
pub fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        (0..1 << 18).map(|_| rng.u8(1..)).collect()
    });
    POOL[rng.usize(..=POOL.len() - length)..][..length].to_vec()
}

/// Like `fs::write`, which is slow on ext4: a file that was emptied first goes to the disk as soon as it is closed.
pub fn store(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let mut file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.set_len(bytes.as_ref().len() as u64).unwrap();
}

/// Cuts a file short, or changes a few bits or bytes. Most changes fall just after one of the offsets in `headers`,
/// where lengths and pointers lie.
pub fn damage(rng: &mut Rng, file: &mut Vec<u8>, headers: &[usize]) {
    if rng.u8(..8) == 0 {
        return file.truncate(rng.usize(..file.len()));
    }
    for _ in 0..rng.u8(1..5) {
        let in_header = rng.choice(headers).unwrap() + rng.usize(..48);
        let at = if rng.u8(..4) == 0 { rng.usize(..file.len()) } else { in_header % file.len() };
        file[at] = [0, 0xff, file[at] ^ 1 << rng.u8(..8)][rng.usize(..6).min(2)];
    }
}
