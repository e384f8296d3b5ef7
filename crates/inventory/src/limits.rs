//! The bounds on input. What passes one is refused with `inventory.limit-exceeded`.

/// Bytes in one file, or in the output of one script.
pub const FILE_BYTES: u64 = 128 << 20;
/// Hosts in an inventory, and in one range.
pub const HOSTS: usize = 100_000;
/// Levels of lists and mappings, of groups, of directories, and of brackets and blocks in a template.
pub const DEPTH: usize = 64;
/// What aliases may add to any YAML file, counting 32 bytes for each value besides its text.
pub const ALIAS_BYTES: usize = 16 << 20;
/// The multiple of its own size that aliases may add to a file, where that is more.
pub const ALIAS_FACTOR: usize = 100;
/// The size of a value that a template builds, counted in the same way.
pub const VALUE_BYTES: usize = 64 << 20;
/// Variables that are defined through one another in a row.
pub const CHAIN: usize = 50;
/// Expressions and blocks under evaluation at once, over all variables of a chain.
pub const EVALUATION_DEPTH: usize = 200;
/// Expressions evaluated and items visited for one variable.
pub const STEPS: usize = 5_000_000;
