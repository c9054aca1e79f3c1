mod cluster;
mod plan;
