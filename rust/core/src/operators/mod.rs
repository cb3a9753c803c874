//! The built-in operators, a file each.

mod batch;
mod concat;
mod flatten;
mod route;
mod take;

pub use batch::Batch;
pub use concat::Concat;
pub use flatten::Flatten;
pub use route::Route;
pub use take::Take;
