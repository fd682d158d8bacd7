/* A runtime does not relabel what a CDI spec mounts, and SELinux keeps containers out of the kubelet's
 * folder. */
#pragma once

/* Lets confined containers read a file, or a folder and the files that are made in it later. A host without
 * SELinux keeps the label and ignores it. A failure is only logged, since the devices work without. */
void selinux_share(const char *path);
