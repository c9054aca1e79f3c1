//! A MinIO server with one bucket.

use std::process::Stdio;
use std::time::{Duration, Instant};

use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region};
use tempfile::TempDir;
use tokio::process::Child;

use super::tools::{ACCESS_KEY, REGION, SECRET_KEY, tool};

pub const BUCKET: &str = "backups";

pub struct Bucket {
    pub url: String,
    pub client: aws_sdk_s3::Client,
    _server: Child,
    _folder: TempDir,
}

impl Bucket {
    /// `address` must be the test's own, since the port is fixed.
    pub async fn start(address: &str) -> Bucket {
        let (folder, url) = (TempDir::new().unwrap(), format!("http://{address}:9000"));
        let mut server = tool("minio");
        server.args(["server", "--quiet", "--address", &format!("{address}:9000")]).arg(folder.path().join("data"));
        server.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY), ("MINIO_BROWSER", "off")]);
        let server = server.env("HOME", folder.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .credentials_provider(Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "test"))
            .region(Region::new(REGION))
            .endpoint_url(&url)
            .force_path_style(true);
        let client = aws_sdk_s3::Client::from_conf(config.build());
        let deadline = Instant::now() + Duration::from_secs(120);
        while client.head_bucket().bucket(BUCKET).send().await.is_err() {
            assert!(Instant::now() < deadline, "MinIO did not start");
            if client.create_bucket().bucket(BUCKET).send().await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Bucket { url, client, _server: server, _folder: folder }
    }
}
