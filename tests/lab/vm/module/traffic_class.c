// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* The file tc/1/traffic_class of an RDMA device, which NVIDIA's own mlx5 has and Linux's has not. */
#include "imitation.h"

#define UNSET (-1)

struct traffic_class {
	struct kobject *folder;
	struct kobj_attribute file;
	int value;
};

static ssize_t show(struct kobject *folder, struct kobj_attribute *file, char *text)
{
	int value = container_of(file, struct traffic_class, file)->value;

	return value == UNSET ? 0 : sysfs_emit(text, "Global tclass=%d\n", value);
}

static ssize_t store(struct kobject *folder, struct kobj_attribute *file, const char *text, size_t size)
{
	int value;

	if (kstrtoint(text, 0, &value) || value < UNSET || value > U8_MAX)
		return -EINVAL;
	container_of(file, struct traffic_class, file)->value = value;
	return size;
}

int traffic_class_add(struct function *f)
{
	struct traffic_class *made = kzalloc(sizeof(*made), GFP_KERNEL);
	struct attribute *files[] = { NULL, NULL };
	const struct attribute_group port = { .name = "1", .attrs = files };

	if (!made)
		return -ENOMEM;
	f->traffic_class = made;
	made->value = UNSET;
	made->file = (struct kobj_attribute)__ATTR(traffic_class, 0644, show, store);
	files[0] = &made->file.attr;
	made->folder = kobject_create_and_add("tc", &f->rdma->dev.kobj);
	return made->folder ? sysfs_create_group(made->folder, &port) : -ENOMEM;
}

void traffic_class_remove(struct function *f)
{
	if (!f->traffic_class)
		return;
	kobject_del(f->traffic_class->folder);
	kobject_put(f->traffic_class->folder);
	kfree(f->traffic_class);
	f->traffic_class = NULL;
}
