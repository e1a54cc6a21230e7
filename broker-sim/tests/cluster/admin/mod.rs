//! Administration, configuration files, the control endpoint and the binary.
