#include "netlink/fields.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"

#define BYTES_LIMIT 512

static size_t number_size(enum field_type type)
{
	return type == FIELD_U8 ? 1 : type == FIELD_U16 ? 2 : 4;
}

union number {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
};

static uint32_t number_load(const void *from, size_t size)
{
	union number number = { .u32 = 0 };

	memcpy(&number, from, size);
	return size == 1 ? number.u8 : size == 2 ? number.u16 : number.u32;
}

static void number_store(void *to, size_t size, uint32_t value)
{
	union number number = { .u32 = value };

	if (size == 1)
		number.u8 = value;
	else if (size == 2)
		number.u16 = value;
	memcpy(to, &number, size);
}

struct nlattr *attribute_in(const struct nlattr *nest, int type)
{
	return nest ? nla_find(nla_data(nest), nla_len(nest), type) : NULL;
}

uint32_t attribute_number(const struct nlattr *attribute, uint32_t fallback)
{
	int size = attribute ? nla_len(attribute) : 0;

	return size == 1 || size == 2 || size == 4 ? number_load(nla_data(attribute), size) : fallback;
}

struct rtnexthop *multipath_next(const struct nlattr *multipath, struct rtnexthop *hop)
{
	if (!multipath)
		return NULL;

	char *start = nla_data(multipath);
	int offset = hop ? (int)((char *)hop - start) + RTNH_ALIGN(hop->rtnh_len) : 0;
	int left = nla_len(multipath) - offset;

	if (left < (int)sizeof(*hop))
		return NULL;
	hop = (struct rtnexthop *)(start + offset);
	return RTNH_OK(hop, left) ? hop : NULL;
}

static bool attribute_ip(const struct nlattr *attribute, struct ip *ret)
{
	int size = attribute ? nla_len(attribute) : 0;

	if (size != 4 && size != 16)
		return false;
	*ret = (struct ip){ .family = size == 4 ? AF_INET : AF_INET6 };
	memcpy(ret->bytes, nla_data(attribute), size);
	return true;
}

json_t *attribute_value(const struct nlattr *attribute, enum field_type type)
{
	AUTO_FREE char *text = NULL;
	struct ip ip;

	if (!attribute)
		return NULL;
	if (type == FIELD_IP)
		return attribute_ip(attribute, &ip) ? json_string(ip_text(&ip).text) : NULL;
	if (type == FIELD_TEXT)
		text = xstrndup(nla_data(attribute), nla_len(attribute));
	if (type == FIELD_BYTES && nla_len(attribute) <= BYTES_LIMIT)
		for (int i = 0; i < nla_len(attribute); i++)
			text_append(&text, ":", "%02x", ((const uint8_t *)nla_data(attribute))[i]);
	return json_text(text);
}

static json_t *read_field(const struct netlink_field *field, const uint8_t *header,
			  const struct nlattr *attribute)
{
	const uint8_t *member = header + field->offset;
	uint32_t number;
	struct ip ip;

	switch (field->type) {
	case FIELD_U8:
	case FIELD_U16:
	case FIELD_U32:
		number = field->attribute ? attribute_number(attribute, field->usual)
					  : number_load(member, number_size(field->type));
		return number == field->usual ? NULL : json_integer(number);
	case FIELD_FLAG:
		return number_load(member, 4) & field->usual ? json_true() : NULL;
	case FIELD_CIDR:
		if (!attribute_ip(attribute, &ip))
			return NULL;
		ip.prefix = *member;
		return json_string(ip_cidr(&ip).text);
	default:
		return attribute_value(attribute, field->type);
	}
}

int fields_read(const struct netlink_layout *layout, struct nlmsghdr *reply, json_t *object)
{
	if (!nlmsg_valid_hdr(reply, layout->header_size))
		return -EBADMSG;
	for (const struct netlink_field *field = layout->fields; field < layout->fields + layout->count;
	     field++) {
		const struct nlattr *attribute = field->attribute
							 ? nlmsg_find_attr(reply, layout->header_size,
									   field->attribute & NLA_TYPE_MASK)
							 : NULL;
		json_t *value = read_field(field, nlmsg_data(reply), attribute);

		if (value)
			json_object_set_new(object, field->key, value);
	}
	return 0;
}

void fields_read_attributes(const struct netlink_layout *layout, struct nlattr *first, int size,
			    json_t *object)
{
	static const uint8_t no_header[sizeof(uint32_t)];

	for (const struct netlink_field *field = layout->fields; field < layout->fields + layout->count;
	     field++) {
		json_t *value =
			read_field(field, no_header, nla_find(first, size, field->attribute & NLA_TYPE_MASK));

		if (value)
			json_object_set_new(object, field->key, value);
	}
}

bool fields_have(const struct netlink_layout *layout, int attribute)
{
	for (size_t i = 0; i < layout->count; i++) {
		if ((layout->fields[i].attribute & NLA_TYPE_MASK) == attribute)
			return true;
	}
	return false;
}

static int write_text(const struct netlink_field *field, const char *text, struct nl_msg *request,
		      uint8_t *member)
{
	uint8_t bytes[BYTES_LIMIT];
	size_t size = (strlen(text) + 1) / 3;
	struct ip ip;

	if (field->type == FIELD_TEXT)
		return nla_put_string(request, field->attribute, text);
	if (field->type == FIELD_BYTES) {
		if (size > sizeof(bytes) || hwaddr_parse(text, bytes, size) < 0)
			return -1;
		return nla_put(request, field->attribute, size, bytes);
	}
	if (ip_parse(text, &ip) < 0)
		return -1;
	if (field->type == FIELD_CIDR)
		*member = ip.prefix;
	return nla_put(request, field->attribute, ip_size(&ip), ip.bytes);
}

static int write_field(const struct netlink_field *field, const json_t *value, struct nl_msg *request)
{
	uint8_t *member = (uint8_t *)nlmsg_data(nlmsg_hdr(request)) + field->offset;
	size_t size = number_size(field->type);
	uint8_t bytes[4];

	switch (field->type) {
	case FIELD_U8:
	case FIELD_U16:
	case FIELD_U32:
		number_store(field->attribute ? bytes : member, size,
			     value ? json_integer_value(value) : field->usual);
		return value && field->attribute ? nla_put(request, field->attribute, size, bytes) : 0;
	case FIELD_FLAG:
		if (json_is_true(value))
			number_store(member, 4, number_load(member, 4) | field->usual);
		return 0;
	default:
		if (!value)
			return 0;
		return json_is_string(value) ? write_text(field, json_string_value(value), request, member)
					     : -1;
	}
}

int fields_write(const struct netlink_layout *layout, const json_t *object, struct nl_msg *request,
		 struct error *err)
{
	for (const struct netlink_field *field = layout->fields; field < layout->fields + layout->count;
	     field++)
		if (write_field(field, json_object_get(object, field->key), request) < 0)
			return error_set(err, -EINVAL, "%s is not valid", field->key);
	return 0;
}

static json_t *absent_value(const struct netlink_field *field)
{
	switch (field->type) {
	case FIELD_U8:
	case FIELD_U16:
	case FIELD_U32:
		return json_integer(field->usual);
	case FIELD_FLAG:
		return json_false();
	case FIELD_TEXT:
		return json_string("");
	default:
		return NULL;
	}
}

json_t *fields_difference(const struct netlink_layout *layout, const json_t *wanted, const json_t *now)
{
	json_t *changes = json_object();

	for (const struct netlink_field *field = layout->fields; field < layout->fields + layout->count;
	     field++) {
		json_t *value = json_object_get(wanted, field->key);
		const json_t *present = json_object_get(now, field->key);

		if (value != present && !json_equal(value, present))
			json_object_set_new(changes, field->key,
					    value ? json_incref(value) : absent_value(field));
	}
	return changes;
}

struct collection {
	netlink_collect_fn *collect;
	const void *context;
	json_t *list;
};

static int on_reply(struct nlmsghdr *reply, void *context)
{
	const struct collection *collection = context;

	return collection->collect(reply, collection->context, collection->list);
}

static void empty_list(void *context)
{
	json_array_clear(((struct collection *)context)->list);
}

int netlink_collect(struct netlink *netlink, struct nl_msg *request, netlink_collect_fn *collect,
		    const void *context, json_t **ret, struct error *err)
{
	json_auto_t *list = json_array();
	struct collection collection = { collect, context, list };
	int rc = netlink_read(netlink, request, on_reply, empty_list, &collection, err);

	if (rc < 0)
		return rc;
	*ret = TAKE(list);
	return 0;
}

int netlink_collect_one(struct netlink *netlink, struct nl_msg *request, netlink_collect_fn *collect,
			const void *context, json_t **ret, struct error *err)
{
	json_auto_t *list = NULL;
	int rc = netlink_collect(netlink, request, collect, context, &list, err);

	if (rc < 0)
		return rc;
	if (json_array_size(list) == 0)
		return error_set(err, -ENODATA, "the kernel does not report it");
	*ret = json_incref(json_array_get(list, 0));
	return 0;
}
