//! What the S3 store and AWS discovery share: the SDK's configuration, and its errors as one line.

use std::error::Error;
use std::time::Duration;

use anyhow::anyhow;
use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

/// The SDK's standard retries back off with jitter, also when throttled.
pub async fn sdk_config(region: Option<String>, timeout: Duration) -> SdkConfig {
    let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(3)).operation_timeout(timeout).build();
    let loader =
        aws_config::defaults(BehaviorVersion::latest()).retry_config(RetryConfig::standard()).timeout_config(timeouts);
    match region {
        Some(region) => loader.region(Region::new(region)).load().await,
        None => loader.load().await,
    }
}

/// Leaves out request ids and the like, so that one fault gives one message however often it is met.
pub fn explain<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E, HttpResponse>) -> anyhow::Error {
    match &error {
        SdkError::ServiceError(service) => {
            let (code, message) = (error.code().unwrap_or("error"), error.message().unwrap_or("no message"));
            anyhow!("{code} (HTTP {}): {message}", service.raw().status().as_u16())
        }
        _ => anyhow!("{error}: {}", root_cause(&error)),
    }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
