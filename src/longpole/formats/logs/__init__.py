"""The logs that longpole's probes write. native/log/format.h defines them."""
