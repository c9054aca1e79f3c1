//! The log, on stderr. Lines are dropped when nobody reads them, so that a full pipe stops neither us nor etcd.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Dropping the guard flushes the log.
pub fn start(level: Level, format: Format) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().lossy(true).buffered_lines_limit(2048).finish(std::io::stderr());
    // The libraries' own logs repeat errors that we report, and at debug level they hold credentials.
    let ours = Targets::new().with_targets(["etcd_warden", "etcd", "private-etcd"].map(|target| (target, level)));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    let lines = match format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    guard
}
