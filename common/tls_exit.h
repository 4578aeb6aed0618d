#pragma once

#include <openssl/crypto.h>

namespace bevserve {

// OpenSSL frees its state at exit, while gRPC's threads may be freeing their share of it, which now
// and then aborts the program. This leaves it to the system. Call it before OpenSSL's first use.
inline void LeaveOpenSslAtExit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

}  // namespace bevserve
