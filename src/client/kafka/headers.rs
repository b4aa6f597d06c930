//! Reads a record's headers through librdkafka's C API.
//!
//! rdkafka 0.40 panics on a header name that is not UTF-8, which would abort the process at the same record after
//! every restart.
#![expect(unsafe_code)]

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;

/// Returns the name and value of each header of `message`. A null value is returned as empty.
pub fn read_headers<'a>(message: &'a BorrowedMessage) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let mut headers = null_mut();
    // SAFETY: `message` is valid. `headers` stays null if it has no headers.
    unsafe { rd_kafka_message_headers(message.ptr(), &mut headers) };
    (0..).map_while(move |index| {
        let mut name = null();
        let mut value = null();
        let mut size = 0;
        // SAFETY: on success `name` is a C string and `value` is null or `size` bytes, and the message owns both.
        unsafe {
            if headers.is_null()
                || rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size) as i32 != 0
            {
                return None;
            }
            let value = if value.is_null() { &[][..] } else { std::slice::from_raw_parts(value.cast(), size) };
            Some((CStr::from_ptr(name).to_bytes(), value))
        }
    })
}
