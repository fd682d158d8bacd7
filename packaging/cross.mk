# Builds for another architecture in $(BUILD)/ARCHITECTURE, against the libraries that packaging/sysroot unpacks.
NATIVE_ARCH := $(shell dpkg --print-architecture 2>/dev/null)
TRIPLET_amd64 := x86_64-linux-gnu
TRIPLET_arm64 := aarch64-linux-gnu
triplet = $(or $(TRIPLET_$(1)),$(error cannot build for '$(1)': ARCHES takes amd64, arm64 or "amd64 arm64"))

# The one step that needs the network.
cross-tools/%: FORCE
	$(if $(filter $(NATIVE_ARCH),$*),$(error this machine is $* itself, so `make test` tests those programs))
	@scripts/install-deps build package:gcc-$(subst _,-,$(call triplet,$*))
	@packaging/sysroot $* $(BUILD)/$*/sysroot

# The image's programs, and the unit tests in CROSS_UNIT, linked from the same objects.
cross-programs/%: FORCE
	@$(MAKE) --silent CROSS_TRIPLET=$(call triplet,$*) BUILD=$(BUILD)/$* UNIT_DIR=$(BUILD)/$*/unit \
		$(addprefix $(BUILD)/$*/,$(IMAGE_PROGRAMS) $(addprefix unit/,$(CROSS_UNIT)))

ifdef CROSS_TRIPLET
CROSS_LIBS := $(BUILD)/sysroot/usr/lib/$(CROSS_TRIPLET)
# Without -B, the compiler prefers the C library of its own packages, which gets no security updates.
override CC := $(CROSS_TRIPLET)-gcc --sysroot=$(BUILD)/sysroot -B$(CROSS_LIBS)
override AR := $(CROSS_TRIPLET)-ar
override PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(BUILD)/sysroot PKG_CONFIG_LIBDIR=$(CROSS_LIBS)/pkgconfig pkg-config
ALL_LDFLAGS += -Wl,-rpath-link,$(CROSS_LIBS)
$(call objects,$(filter %.c,$(C_FILES)) $(PROTO_SRC)): $(BUILD)/sysroot/.complete
endif
