use super::prelude::*;
