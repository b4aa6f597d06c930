//! [`append_postcard`], which serializes state into the buffer of a commit.

use postcard::ser_flavors::Flavor;

/// Appends `value` to `buffer` in postcard, the encoding of all stored state.
pub fn append_postcard(value: &impl serde::Serialize, buffer: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, VecAppender(buffer)).expect("stored types have known lengths");
}

/// A postcard output that appends to a borrowed vector.
struct VecAppender<'a>(&'a mut Vec<u8>);

impl Flavor for VecAppender<'_> {
    type Output = ();
    type PushError = !;
    type FinalizeError = !;

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<(), !> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), !> {
        // A short slice is usually a varint that was just written byte by byte.
        // The wider loads of `memcpy` would cause a store-forwarding stall.
        if bytes.len() < 8 {
            push_bytewise(bytes, self.0)
        } else {
            self.0.extend_from_slice(bytes)
        }
        Ok(())
    }

    fn finalize(self) -> Result<(), !> {
        Ok(())
    }
}

#[inline(never)]
fn push_bytewise(bytes: &[u8], buffer: &mut Vec<u8>) {
    for &byte in bytes {
        buffer.push(byte);
    }
}
